import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from pytest import approx

from tests.support.history import HOUR, START, Fleet, Job
from tests.support.keeper import Keeper
from tests.support.postgres import postgres
from tests.support.programs import free_port
from wattledger import state_lock
from wattledger.errors import UserError
from wattledger.ledger import schema
from wattledger.ledger.database import FORMATS, Database

on_sqlite = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)


def fleet_of(count=2):
    return Fleet([Job(str(n), START + 60 + n, START + 2 * HOUR, nodes=("n1", "n2")) for n in range(count)])


def booked(bench, count=2):
    server, keeper = bench.site(fleet_of(count), price={"per_kwh": 0.5, "currency": "EUR"})
    server.run(START + HOUR)
    keeper.step(server.now)
    return server, keeper


def health(step):
    return next(each for each in step.health if each.source == "ledger")


def command(*arguments):
    return subprocess.run(["wattledger", *map(str, arguments)], capture_output=True, text=True, timeout=120)


def start_collector(state):
    addresses = f"--web.listen-address=127.0.0.1:{free_port()}", f"--prometheus.url=127.0.0.1:{free_port()}"
    return command("collector", f"--state-dir={state}", *addresses)


@on_sqlite
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: b"rubbish" * 1000, lambda data: data[: len(data) // 2]],
    ids=["emptied", "overwritten", "cut short"],
)
def test_a_collector_refuses_a_damaged_ledger_names_the_remedy_and_leaves_it_alone(bench, damage):
    _, keeper = booked(bench)
    keeper.close()
    path = keeper.directory / "ledger.db"
    path.write_bytes(damaged := damage(path.read_bytes()))
    result = start_collector(keeper.directory)
    assert result.returncode == 1
    assert (
        "is damaged" in result.stderr
        and "wattledger backup" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert path.read_bytes() == damaged


@on_sqlite
def test_damage_deep_in_the_file_is_found_before_anything_is_written(bench):
    server, keeper = booked(bench)
    keeper.close()
    path = keeper.directory / "ledger.db"
    with closing(sqlite3.connect(path)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs_job_name'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"x" * 4096)
    damaged = path.read_bytes()
    keeper.restart()
    server.run(START + 2 * HOUR)
    assert "is damaged" in health(keeper.step(server.now)).detail
    assert "is damaged" in keeper.ask("usage", 503)["error"]
    keeper.close()
    assert path.read_bytes() == damaged


def test_a_newer_format_is_refused(bench):
    server, keeper = booked(bench)
    with keeper.context.ledger.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    assert "format 99, from a newer wattledger" in health(keeper.step(server.now + 60)).detail
    with (
        pytest.raises(UserError, match="format 99"),
        closing(Database(bench.ledger.get("url"), keeper.directory)) as new,
    ):
        new.open()


@on_sqlite
def test_a_full_disk_only_delays_booking(bench):
    server, keeper = booked(bench, count=200)
    before = keeper.usage(START)["total"]["kwh"]
    engine = keeper.context.ledger._engine

    def fill(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite then fails to grow just as on a full disk.

    sqlalchemy.event.listen(engine, "checkout", fill)
    server.run(START + 2 * HOUR + 60)
    step = keeper.step(server.now)
    assert (health(step).state, "disk is full" in health(step).detail) == ("down", True)
    assert keeper.poll(server.now).total("wattledger_ledger_lag_seconds") > HOUR
    assert keeper.usage(START)["total"]["kwh"] == before and keeper.usage(START)["partial"]
    sqlalchemy.event.remove(engine, "checkout", fill)
    engine.dispose()
    assert health(keeper.step(server.now)).state == "up"
    assert keeper.usage(START)["total"]["kwh"] == approx(server.fleet.kwh())


@on_sqlite
@pytest.mark.slow
def test_a_lost_connection_only_delays_booking_and_shows_no_password(bench):
    with postgres(bench.directory / "postgres") as database:
        bench.ledger = {"url": database.new_database()}
        server, keeper = booked(bench)
        database.stop()
        server.run(START + 2 * HOUR + 60)
        step = keeper.step(server.now)
        password = sqlalchemy.make_url(bench.ledger["url"]).password
        assert health(step).state == "down" and password not in health(step).detail
        assert keeper.poll(server.now).select("wattledger_group_booked_total")
        assert password not in keeper.ask("usage", 503)["error"]
        database.start()
        assert password not in health(keeper.step(server.now)).detail
        assert keeper.usage(START)["total"]["kwh"] == approx(server.fleet.kwh())


@on_sqlite
@pytest.mark.slow
def test_a_ledger_moves_to_postgresql_whole_and_is_not_left_behind_unasked(bench, postgres_server):
    server, keeper = booked(bench)
    before, url = keeper.usage(START, server.now, by="job"), postgres_server.new_database()
    keeper.restart(ledger={"url": url})
    assert "wattledger import ledger" in health(keeper.step(server.now)).detail
    copying = "import", "ledger", keeper.directory / "ledger.db", f"--ledger.url={url}"
    assert command(*copying).returncode == 0
    assert "holds a ledger already" in command(*copying).stderr
    assert keeper.usage(START, server.now, by="job")["rows"] == before["rows"] != []
    server.run(START + 2 * HOUR + 60)
    keeper.step(server.now)
    assert keeper.usage(START)["total"]["kwh"] == approx(server.fleet.kwh())


def test_two_collectors_on_one_ledger_book_nothing_twice_and_either_can_go(bench):
    server, first = bench.site(fleet_of(20))
    second = bench.keeper(server)
    if not bench.ledger:
        first.context.ledger.open()
    with ThreadPoolExecutor() as pool:
        for minutes in range(5, 90, 5):
            server.run(START + 60 * minutes)
            steps = pool.map(lambda keeper: keeper.step(server.now), (first, second))
            assert [health(step).state for step in steps] == ["up", "up"]
    first.close()
    server.run(START + 2 * HOUR + 60)
    assert second.poll(server.now).total("wattledger_group_booked_total", account="kwh") == approx(
        server.fleet.kwh()
    )
    assert second.usage(START)["total"]["kwh"] == approx(server.fleet.kwh())


@on_sqlite
def test_a_backup_taken_beside_the_collector_restores_and_catches_up(bench):
    server, keeper = booked(bench)
    copy = bench.directory / "it's a copy?.db"
    assert command("backup", copy, f"--state-dir={keeper.directory}").returncode == 0
    assert "replaces nothing" in command("backup", copy, f"--state-dir={keeper.directory}").stderr
    assert copy.stat().st_mode & 0o777 == (keeper.directory / "ledger.db").stat().st_mode & 0o777 == 0o600
    server.run(START + 2 * HOUR + 60)
    keeper.step(server.now)
    keeper.close()
    restored = command("restore", copy, f"--state-dir={keeper.directory}")
    keeper.restart()
    assert keeper.usage(START)["total"]["kwh"] == approx(server.fleet.kwh(end=START + HOUR - 1))
    keeper.step(server.now)
    assert keeper.usage(START)["total"]["kwh"] == approx(server.fleet.kwh())
    (replaced,) = keeper.directory.glob("replaced-*")
    assert str(replaced) in restored.stdout
    with Keeper(replaced) as before:
        before.step(server.now)
        assert before.usage(START)["total"]["kwh"] == approx(server.fleet.kwh())


@on_sqlite
def test_a_restore_that_is_refused_leaves_the_ledger_as_it_was(bench):
    _, keeper = booked(bench)
    copy, state = bench.directory / "copy.db", keeper.directory
    command("backup", copy, f"--state-dir={state}")
    keeper.close()
    with open(state_lock.lock(state / state_lock.COLLECTOR), "rb"):
        assert "already using" in command("restore", copy, f"--state-dir={state}").stderr
    assert "no folder" in command("restore", copy, f"--state-dir={state}-mistyped").stderr
    whole, before = copy.read_bytes(), {path: path.read_bytes() for path in state.iterdir()}
    for damaged in b"", b"rubbish" * 1000, whole[: len(whole) // 2], whole[:-8192] + b"x" * 8192:
        copy.write_bytes(damaged)
        refused = command("restore", copy, f"--state-dir={state}")
        assert refused.returncode == 1
        assert f"{copy} is damaged" in refused.stderr and "Nothing was changed" in refused.stderr
        assert {path: path.read_bytes() for path in state.iterdir()} == before


def test_a_backup_says_why_it_cannot_be_made(tmp_path):
    assert "There is no ledger" in command("backup", tmp_path / "copy", f"--state-dir={tmp_path}").stderr
    refused = command(
        "backup", tmp_path / "copy", "--ledger.url=postgresql://u:hunter2@127.0.0.1:1/db?password=hunter2"
    )
    assert "pg_dump" in refused.stderr and "hunter2" not in refused.stderr
    refused = command("backup", tmp_path / "copy", "--ledger.url=postgresql://u:hun@ter2@127.0.0.1:1/db")
    assert "%40" in refused.stderr and "ter2" not in refused.stderr
    assert os.listdir(tmp_path) == []


def test_the_views_agree_with_the_report(bench):
    _, keeper = booked(bench)
    total = keeper.usage(START)["total"]
    joules = " + ".join(schema.JOULES_COLUMNS)
    queries = {
        "SELECT sum(kwh), sum(grams), sum(cost) FROM usage_by_day WHERE username = 'ada'": (
            "kwh",
            "grams",
            "cost",
        ),
        "SELECT sum(kwh), sum(grams) FROM jobs WHERE team = 'physics'": ("kwh", "grams"),
        "SELECT sum(facility_kwh) FROM jobs_by_day": ("facility_kwh",),
        f"SELECT sum({joules}) / 3.6e6 FROM jobs_by_node": ("kwh",),
    }
    with keeper.context.ledger.read() as connection:
        for query, fields in queries.items():
            assert tuple(connection.exec_driver_sql(query).one()) == approx(
                [total[field] for field in fields]
            )


def test_any_label_can_be_stored(bench):
    name = "nul\0 " + "".join(map(chr, range(0x4E00, 0x5E00)))
    server, keeper = bench.site(Fleet([Job(name, START + 10, START + 70, job_name=name, team=name)]))
    server.run(START + 180)
    assert health(keeper.step(server.now)).state == "up"
    assert keeper.usage(START)["total"]["kwh"] == approx(0.005)


def test_the_formats_are_alembics_revisions():
    config = Config()
    config.set_main_option("script_location", "wattledger.ledger:migrations")
    assert [each.revision for each in ScriptDirectory.from_config(config).walk_revisions()] == [
        *reversed(FORMATS)
    ]


def restore(dump, directory, ledger):
    """Loads SQLite's dump of a ledger into either database."""
    script = (Path(__file__).parent / "stored" / dump).read_text()
    path = directory / ("dump.db" if ledger else "ledger.db")
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    if not ledger:
        return
    tables, dumped = sqlalchemy.MetaData(), sqlalchemy.create_engine(f"sqlite:///{path}")
    with dumped.connect() as source, closing(Database(ledger["url"], directory)) as empty:
        tables.reflect(source)
        for column in (column for table in tables.tables.values() for column in table.c):
            column.type, column.autoincrement = column.type.as_generic(), False
        with empty._engine.begin() as target:
            tables.create_all(target)
            for table in tables.tables.values():
                if found := source.execute(table.select()).mappings().all():
                    target.execute(table.insert(), found)


@pytest.mark.parametrize("number", FORMATS)
def test_a_ledger_of_each_format_opens_whole_with_todays_tables(tmp_path, ledger, number):
    restore(f"ledger-format-{number}.sql", tmp_path, ledger)
    with Keeper(tmp_path, ledger=ledger) as keeper:
        keeper.step(START + HOUR)
        total = keeper.usage(START, START + 1800)["total"]
        assert (total["kwh"], total["grams"], total["cost"]) == approx(
            (0.29, 0.29 * 1.2 * 300, 0.29 * 1.2 * 0.5)
        )
        # Format 2 did not keep a job's nodes apart.
        nodes = {"none": 0.29} if number == "2" else {"n1": 0.145, "n2": 0.145}
        found = keeper.usage(START, START + 1800, by="node")["rows"]
        assert {row["node"]: row["kwh"] for row in found} == approx(nodes)
        with keeper.context.ledger.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
