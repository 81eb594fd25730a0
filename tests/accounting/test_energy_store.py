import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.machine import ManualClock
from wattledger.accounting.energy_store import EnergyStore
from wattledger.errors import UserError
from wattledger.records import DeviceKey, JobName, Place

PLACE = Place("n1", "", "DE")
GPU = DeviceKey("n1", "gpu", "GPU-a", "counter")


class Ledger:
    """Books with one device, to which each call posts a tick."""

    def __init__(self, path, max_jobs=100):
        self.path, self.clock, self.max_jobs = path, ManualClock(), max_jobs
        self.open()

    def open(self, **machine):
        self.books = EnergyStore(self.path, {"node": "n1"} | machine, self.max_jobs, self.clock)

    def tick(self, *keys, seconds=5, scraped=0, team="physics", named=True, place=PLACE):
        self.clock.seconds += seconds
        period = self.clock.unix() - seconds, self.clock.unix()
        for key in keys:
            name = JobName("slurm", key, f"name of {key}" if named else key, team)
            self.books.post(key, name, place, [1000, 0, 0, 0, 0, 0, 0, 0], period, named)
        self.books.post_device(GPU, 1000 * len(keys), 0)
        return self.books.commit(keys, scraped, {"read": self.clock.seconds}).jobs


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "node.db")
    yield ledger
    ledger.books.close()


def summary(lines):
    return [(line.name.job_name, sum(line.energy_uj), line.finished) for line in lines]


def test_counters_epochs_and_held_jobs_survive_a_restart(ledger):
    ledger.tick("a", "b")
    before = ledger.tick("a", scraped=15)
    ledger.books.close()
    ledger.open()
    assert set(ledger.books.snapshot.jobs) == set(before)
    assert ledger.books.marks == b'{"read":1010.0}'
    after = ledger.tick("a")
    assert sorted(summary(after)) == [("name of a", 3000, False), ("name of b", 1000, True)]
    assert {line.epoch for line in after} == {line.epoch for line in before}


def test_a_job_is_counted_from_its_first_tick_and_published_once_named(ledger):
    assert ledger.tick("a", named=False) == ()
    assert summary(ledger.tick("a")) == [("name of a", 2000, False)]


def test_a_job_that_gets_no_name_is_published_under_its_id_after_15_s(ledger):
    assert [len(ledger.tick("a", named=False)) for _ in range(4)] == [0, 0, 0, 1]
    assert summary(ledger.tick("a")) == [("a", 4000, True), ("name of a", 1000, False)]


def test_a_name_is_kept_while_a_restarted_exporter_looks_it_up_again(ledger):
    ledger.tick("a")
    assert summary(ledger.tick("a", named=False)) == [("name of a", 2000, False)]


@pytest.mark.parametrize("change", [{"team": "vision"}, {"place": Place("n1", "", "FR")}])
def test_a_change_of_team_or_zone_opens_another_epoch(ledger, change):
    [first] = ledger.tick("a")
    closed, opened = ledger.tick("a", **change)
    assert (closed.epoch, closed.name, closed.place, closed.finished) == (
        first.epoch,
        first.name,
        PLACE,
        True,
    )
    assert opened.epoch != first.epoch
    assert sum(opened.energy_uj) == sum(closed.energy_uj) == 1000


def test_a_finished_job_stays_for_ten_minutes_of_being_scraped(ledger):
    ledger.tick("a")
    ledger.tick()
    assert ledger.tick(seconds=86400), "nobody scraped"
    assert all(ledger.tick(seconds=60, scraped=60) for _ in range(10))
    assert not ledger.tick(seconds=60, scraped=60)


def test_the_start_time_is_the_first_use_of_energy_however_late_the_first_scrape(ledger):
    began = ledger.clock.unix()
    ledger.tick("a")
    ledger.tick("a", seconds=86400)
    [line] = ledger.tick("a", scraped=15)
    assert (line.start_time - began, line.duration_seconds) == pytest.approx((0, 86410), abs=0.001)


def test_jobs_past_the_limit_are_folded_into_their_team_for_life(tmp_path):
    ledger = Ledger(tmp_path / "node.db", max_jobs=2)
    lines = ledger.tick(*"abcd")
    assert summary(lines)[2:] == [("_other", 2000, False)]
    assert lines[2].name.team == "physics"
    ledger.tick("c")
    ledger.tick("c", scraped=700)
    assert summary(ledger.tick("c", "e")) == [("_other", 5000, False), ("name of e", 1000, False)]
    ledger.books.close()


def test_a_folded_job_stays_folded_across_a_restart(tmp_path):
    ledger = Ledger(tmp_path / "node.db", max_jobs=2)
    ledger.tick(*"abc")
    ledger.tick("c")
    ledger.tick("c", scraped=700)  # which leaves room for it under its own name
    ledger.books.close()
    ledger.open()
    assert summary(ledger.tick("c")) == [("_other", 4000, False)]
    ledger.books.close()


def test_series_stay_bounded_when_every_job_has_its_own_team(tmp_path):
    ledger = Ledger(tmp_path / "node.db", max_jobs=2)
    for n in range(2000):
        ledger.books.post(str(n), JobName("slurm", "", "", f"team{n}"), PLACE, [1] + [0] * 7, (0, 1))
    lines = ledger.books.commit((), 0, {}).jobs
    assert len(lines) == 503
    assert sum(sum(line.energy_uj) for line in lines) == 2000
    ledger.books.close()


def test_brief_jobs_past_the_limit_share_one_epoch_though_nobody_scrapes(tmp_path):
    ledger = Ledger(tmp_path / "node.db", max_jobs=1)
    for n in range(21):
        ledger.tick(str(n))
        lines = ledger.tick()
    assert summary(lines) == [("name of 0", 1000, True), ("_other", 20_000, False)]
    assert summary(ledger.tick(scraped=700)) == [("_other", 20_000, True)]
    assert not ledger.tick(scraped=700)
    ledger.books.close()


def test_a_job_that_ends_while_the_disk_is_full_is_served_afterwards(ledger, monkeypatch):
    def full(*_):
        raise OSError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("os.pwrite", full)
        ledger.tick("a")
        assert not any(ledger.tick(seconds=60, scraped=60) for _ in range(30))
    assert summary(ledger.tick(scraped=5)) == [("name of a", 1000, True)]


def test_a_second_user_of_the_same_state_is_refused(ledger):
    with pytest.raises(UserError, match="already using this state"):
        Ledger(ledger.path)


def test_state_copied_from_another_machine_opens_new_epochs(ledger):
    [theirs] = ledger.tick("a")
    ledger.books.close()
    ledger.open(node="n2")
    [ours] = ledger.tick("a")
    assert ours.epoch != theirs.epoch
    assert ledger.books.marks is None
    assert ledger.books.snapshot.devices[0].energy_uj == 1000


def sql(path, snapshot):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(snapshot)


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"garbage" * 999),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
    "a changed digit": lambda path: path.write_bytes(path.read_bytes().replace(b"[[2000,", b"[[1000,")),
    "a lost row": lambda path: sql(path, "DELETE FROM entries WHERE name LIKE 'balance%'"),
    "an older copy": lambda path: shutil.copy(path.with_suffix(".backup"), path),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_reported_and_lowers_no_counter(ledger, damage, caplog):
    ledger.tick("a")
    ledger.books.close()
    shutil.copy(ledger.path, ledger.path.with_suffix(".backup"))
    ledger.open()
    [before] = ledger.tick("a")
    ledger.books.close()
    damage(ledger.path)
    ledger.clock.seconds += 30
    ledger.open()
    [after] = ledger.tick("a")
    assert after.epoch != before.epoch
    assert ledger.books.snapshot.devices[0].energy_uj == 3000
    assert ledger.books.snapshot.gap_seconds == {"lost_state": pytest.approx(30)}
    assert "is damaged" in caplog.text
    ledger.books.close()
    ledger.open()
    assert ledger.tick("a")[0].epoch == after.epoch, "the new file is sound"


def test_a_newer_format_is_refused_and_left_alone(ledger):
    ledger.tick("a")
    ledger.books.close()
    sql(ledger.path, "PRAGMA user_version = 2")
    with pytest.raises(UserError, match="format 2, from a newer wattledger"):
        ledger.open()
    sql(ledger.path, "PRAGMA user_version = 1")
    ledger.open()
    assert summary(ledger.tick("a")) == [("name of a", 2000, False)]
