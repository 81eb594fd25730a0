"""`wattledger restate`, run beside the collector's own loop."""

import pytest
import yaml
from click.testing import CliRunner
from pytest import approx

from tests.support.budgeting import figure
from tests.support.history import HOUR, START, Fleet, Job
from tests.support.timeline import timeline
from wattledger.cli import main
from wattledger.grid.yearly import find_zone

MIDDLE = "--from=2026-01-01T01:00", "--to=2026-01-01T03:00", "--reason=it was wrong"
FRANCE = find_zone("FR").grams_per_kwh
on_sqlite = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)


class Site:
    """Two clusters and a Dataflow job each take 1 kW for four hours, at PUE 1.2, 400 g/kWh and 0.5 EUR."""

    def __init__(self, bench, hours=4.1):
        places = {"a": {"cluster": "a"}, "b": {"cluster": "b", "nodes": ("n2",)}}
        places["flow"] = {"cluster": "a", "nodes": ("dataflow/x",), "scheduler": "dataflow"}
        fleet = Fleet([Job(name, START, START + 4 * HOUR, 1000, 0, **more) for name, more in places.items()])
        self.bench, self.settings = bench, {"price": {"per_kwh": 0.5, "currency": "EUR"}}
        budgets = [{"cluster": name, "period": "month", "limit": "1 t", "name": name} for name in "ab"]
        self.server, self.keeper = bench.site(fleet, budgets=budgets, **self.settings)
        self.go(hours)

    def go(self, hours):
        self.server.run(START + hours * HOUR)
        return self.keeper.poll(self.server.now)

    def restate(self, *flags, status=0):
        config = self.bench.directory / "config.yml"
        config.write_text(yaml.safe_dump(self.settings | {"ledger": self.bench.ledger}))
        where = f"--config.file={config}", f"--state-dir={self.keeper.directory}"
        result = CliRunner().invoke(main, ["restate", *where, *map(str, flags)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def figures(self, field):
        """By job. The groups' own sums and each job's whole life must agree with them."""
        rows = {row["job_id"]: row[field] for row in self.keeper.usage(START, by="job")["rows"]}
        assert self.keeper.usage(START)["total"][field] == approx(sum(rows.values()))
        with self.keeper.context.ledger.read() as connection:
            if field in ("grams", "cost"):
                assert dict(connection.exec_driver_sql(f"SELECT job_id, {field} FROM runs").all()) == approx(
                    rows
                )
        return rows


def test_it_changes_nothing_until_applied_and_can_be_undone(bench):
    site, as_booked = Site(bench), dict.fromkeys(("a", "b", "flow"), 1920)
    flags = *MIDDLE, "--cluster=a", "--zone=fr", "--pue=1.5"
    shown = site.restate(*flags)
    assert "1.92 kg" in shown and "Nothing was changed" in shown
    assert site.figures("grams") == approx(as_booked) and "Nothing has been" in site.restate("--list")

    *applied, hint = site.restate(*flags, "--apply").splitlines()
    assert applied == shown.splitlines()[:-1]
    assert site.figures("grams") == approx(as_booked | {"a": 960 + 3 * FRANCE})
    assert site.figures("cost") == approx({"a": 1.2 + 1.5, "b": 2.4, "flow": 2.4})
    assert site.figures("kwh") == approx(dict.fromkeys(as_booked, 4))
    report = site.keeper.usage(START + 2 * HOUR)
    assert report["notes"][0].startswith(
        "Restated: 2026-01-01 01:00 to 2026-01-01 03:00, cluster a, zone FR, PUE 1.5; by "
    )
    assert report["restatements"][0]["reason"] == "it was wrong"
    assert (
        not site.keeper.usage(START + 3 * HOUR)["notes"]
        and not site.keeper.usage(START, cluster="b")["notes"]
    )
    scrape = site.go(4.2)
    assert figure(scrape, "used_grams", budget="a") == approx(1920 + 960 + 3 * FRANCE)
    assert [figure(scrape, "restated", budget=name) for name in "ab"] == [1, None]

    site.restate("--undo=1", "--reason=it was right")
    assert site.keeper.usage(START)["restatements"]
    site.restate(*("it was right" if word == "WHY" else word for word in hint.split("`")[-2].split()))
    assert site.figures("grams") == approx(as_booked) and not site.keeper.usage(START)["notes"]
    assert "it was wrong" in (listed := site.restate("--list")) and "it was right" in listed
    assert "was undone by" in site.restate("--undo=1", "--reason=again", "--apply", status=1)


def test_it_holds_for_energy_and_intensities_that_come_later_and_the_latest_wins(bench):
    site = Site(bench, hours=2)
    site.restate(*MIDDLE, "--zone=FR", "--price=1", "--market-intensity=10", "--apply")
    site.restate("--from=2026-01-01T02:00", "--to=2026-01-01T04:00", "--reason=x", "--price=2", status=1)
    site.go(4.1)
    site.restate("--from=2026-01-01T02:00", "--to=2026-01-01T04:00", "--reason=x", "--price=2", "--apply")
    assert site.figures("cost") == approx(dict.fromkeys(("a", "b", "flow"), 1.2 * (0.5 + 1 + 2 + 2)))
    assert site.figures("market_grams") == approx({"a": 984, "b": 984, "flow": 1920})
    french = timeline(bench.directory / "fr.csv", lambda at: 50, START, START + 5 * HOUR) | {"zone": "FR"}
    site.keeper.restart(grid=french)
    site.go(4.2)
    assert site.figures("grams") == approx({"a": 1080, "b": 1080, "flow": 1920})


@on_sqlite
def test_files_change_only_the_times_that_they_cover(bench):
    site, grid, prices = Site(bench), bench.directory / "grid.csv", bench.directory / "prices.csv"
    timeline(grid, lambda at: 100, START, START + 2 * HOUR)
    prices.write_text("time,price (ct/kWh)\n2026-01-01 02:00,10\n2026-01-01 02:30,30\n")
    shown = site.restate(*MIDDLE, "--intensity-file", grid, "--price-file", prices, "--apply")
    assert shown.count("lacks 50% of the period") == 2
    assert (site.figures("grams")["a"], site.figures("cost")["a"]) == approx((1.2 * 1300, 1.2 * 1.7))
    assert "no value in that period" in site.restate(
        *MIDDLE[2:], "--period=2025", "--price-file", prices, status=1
    )


@on_sqlite
def test_a_mistake_is_named_and_changes_nothing(bench):
    site = Site(bench)
    for flags, status, words in [
        ((*MIDDLE, "--zone=Frnace"), 1, "did you mean FR"),
        ((*MIDDLE, "--pue=2", "--cluster=c"), 1, "Its clusters are 'a', 'b'"),
        ((*MIDDLE, "--pue=2", "--cluster=a", "--cluster=b"), 2, "--cluster is given 2 times"),
        ((*MIDDLE, "--pue=nan"), 2, "--pue"),
        ((*MIDDLE, "--price=0,25"), 2, "--price"),
        ((*MIDDLE,), 2, "at least one of"),
        ((*MIDDLE[:2], "--pue=2"), 2, "--reason"),
        ((*MIDDLE[1:], "--pue=2"), 2, "--from and --to"),
        ((*MIDDLE, "--pue=2", "--currency=CHF"), 2, "--currency"),
        ((*MIDDLE, "--undo=1"), 2, "take no period"),
        (("--undo=9", "--reason=x"), 1, "does not exist"),
        ((*MIDDLE, "--pue=2", f"--state-dir={bench.directory}"), 1, "There is no ledger"),
    ]:
        assert words in site.restate(*flags, "--apply", status=status)
    assert not site.keeper.usage(START)["restatements"]


@on_sqlite
def test_a_zone_outranks_a_fixed_intensity_in_that_same_zone(bench):
    site, germany = Site(bench), find_zone("DE").grams_per_kwh
    site.restate(*MIDDLE, "--intensity=30", "--apply")
    site.restate(*MIDDLE, "--zone=DE", "--apply")
    assert site.figures("grams")["a"] == approx(960 + 2.4 * germany)
    site.restate("--undo=1", "--reason=x", "--apply")
    assert site.figures("grams")["a"] == approx(960 + 2.4 * germany)
    site.restate("--undo=2", "--reason=x", "--apply")
    assert site.figures("grams")["a"] == approx(1920)


@on_sqlite
def test_a_file_of_several_zones_is_read_for_the_zone_as_restated(bench):
    site, path = Site(bench), bench.directory / "grid.csv"
    rows = (f"2026-01-01 0{hour}:00,{zone}" for hour in range(4) for zone in ("DE,300", "FR,50"))
    path.write_text("\n".join(["time,zone,intensity", *rows]))
    site.restate(*MIDDLE, "--zone=FR", "--cluster=a", "--apply")
    assert "in DE and FR" in site.restate(*MIDDLE, "--intensity-file", path, status=1)
    site.restate(*MIDDLE, "--intensity-file", path, "--cluster=a", "--apply")
    assert site.figures("grams")["a"] == approx(960 + 2.4 * 50)
