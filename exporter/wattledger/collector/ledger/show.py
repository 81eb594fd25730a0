"""The ledger's totals as metrics, and as a section of the status page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo

from wattledger import units
from wattledger.collector.ledger import metrics
from wattledger.ledger import counters
from wattledger.ledger.journal import LEAST_KWH
from wattledger.ledger.schema import GROUP_LABELS, Counted, Group, Run
from wattledger.ledger.usage import Key, Usage, Use, total
from wattledger.periods import period_at
from wattledger.records import JOULES_PER_KWH
from wattledger.serve import page
from wattledger.serve.exposition import Family, Sample, labels

_BASES = ("live", "fixed", "yearly", "guess")
_NOISE = 1e-6
"""As a share. Pricing the same energy twice agrees to within this."""


class Totals:
    """What one transaction sees."""

    def __init__(self, usage: Usage, now: int, zone: tzinfo) -> None:
        self._usage, self._now = usage, now
        self.groups = counters.groups(usage.connection)
        self.runs = counters.shown_runs(usage.connection, now)
        self._labels = {group.id: _group_labels(group) for group in self.groups.values()}
        today, month = period_at("day", now, zone), period_at("month", now, zone)
        periods = {
            "today": today,
            "yesterday": period_at("day", today.start - 1, zone),
            "month": month,
            "last_month": period_at("month", month.start - 1, zone),
        }
        self._periods: dict[str, dict[Key, Use]] = {
            name: usage.between(*period, GROUP_LABELS, {}) for name, period in periods.items()
        }

    def families(self) -> Iterator[Family]:
        jobs = [
            (f"{self._labels[run.group_id]},{labels(job_id=run.job_id, job_name=run.job_name)}", run)
            for run in self.runs
        ]
        groups = self.groups.values()
        yield (
            metrics.GROUP_BOOKED,
            [each for group in groups for each in _accounts(self._labels[group.id], group)],
        )
        yield metrics.JOB_BOOKED, [each for job, run in jobs for each in _accounts(job, run)]
        yield from self._whole_jobs(jobs)
        yield from self._period_gauges()
        if (opened := self._usage.coverage.counted_from) is not None:
            yield metrics.OPENED, [("", int(opened))]
        yield from self._audit()

    def section(self) -> page.Html:
        sums = {name: total(uses.values()) for name, uses in self._periods.items()}
        rows = [
            (name.replace("_", " ").capitalize(), units.kwh(use.kwh), units.grams(use.grams))
            for name, use in sums.items()
        ]
        return page.table(
            "Ledger", ("Period", ">Energy", ">CO2e"), rows, "`wattledger report` divides these up."
        )

    def _whole_jobs(self, jobs: Sequence[tuple[str, Run]]) -> Iterator[Family]:
        uses: dict[str, Use] = defaultdict(Use)
        for job, run in jobs:
            uses[job].add(Use(run.kwh, run.grams))
        yield metrics.JOB_GRAMS_PER_KWH, [(job, use.grams / use.kwh) for job, use in uses.items()]

        by_id = {run.id: job for job, run in jobs}
        samples: list[Sample] = []
        earlier: dict[str, float] = {}
        for epoch in counters.recent_epochs_of_divided_runs(self._usage.connection, self.runs, self._now):
            job, kwh = by_id[epoch.run_id], sum(epoch.joules) / JOULES_PER_KWH
            samples.append((f"{job},{labels(epoch=epoch.epoch)}", kwh))
            earlier[job] = earlier.get(job, uses[job].kwh) - kwh
        # This is negative where a second exporter's epochs hold energy that was counted from the first.
        samples += [
            (f'{job},epoch="earlier"', kwh)
            for job, kwh in earlier.items()
            if abs(kwh) > _NOISE * uses[job].kwh
        ]
        yield metrics.JOB_EPOCH_KWH, samples

    def _period_gauges(self) -> Iterator[Family]:
        found = [
            (labels(**dict(zip(GROUP_LABELS, key, strict=True)), period=name), use)
            for name, uses in self._periods.items()
            for key, use in uses.items()
        ]
        yield metrics.PERIOD_KWH, [(ours, use.kwh) for ours, use in found]
        yield metrics.PERIOD_GRAMS, [(ours, use.grams) for ours, use in found]
        changes = ((ours, use.grams - use.first_grams, use.grams) for ours, use in found)
        yield (
            metrics.PERIOD_RESTATED,
            [(ours, change) for ours, change, grams in changes if abs(change) > _NOISE * grams],
        )

    def _audit(self) -> Iterator[Family]:
        connection = self._usage.connection
        unattributed = [
            (labels(cluster=exporter.address.cluster, node=exporter.address.node), joules / JOULES_PER_KWH)
            for exporter, joules in counters.with_unattributed_energy(connection, self._now)
        ]
        yield metrics.UNATTRIBUTED, unattributed
        addresses = (exporter.address for exporter in counters.duplicates(connection, self._now))
        names = metrics.DUPLICATE.label_names
        yield metrics.DUPLICATE, [(labels(**dict(zip(names, each, strict=True))), 1) for each in addresses]


def _group_labels(group: Group) -> str:
    return labels(**{label: getattr(group, label) for label in GROUP_LABELS})


def _accounts(owner: str, counted: Counted) -> Iterator[Sample]:
    if counted.started is None:
        return
    prefix = f'{owner},started="{counted.started}",account='
    accounts = {
        '"kwh"': counted.counted_kwh,
        '"idle_kwh"': counted.counted_idle_kwh,
        '"modelled_kwh"': counted.counted_modelled_kwh,
        **{f'"grams",basis="{basis}"': getattr(counted, f"counted_{basis}_grams") for basis in _BASES},
    }
    if isinstance(counted, Run):
        accounts['"seconds"'] = round(counted.end_time - counted.started, 3)
        if (opening_kwh := counted.kwh - counted.counted_kwh) > _NOISE * counted.kwh:
            accounts['"opening_kwh"'] = opening_kwh
            accounts['"opening_grams"'] = opening_kwh * counted.grams / counted.kwh
        accounts['"opening_seconds"'] = max(0, counted.started - int(counted.start_time))
    yield from ((prefix + account, value) for account, value in accounts.items() if value > LEAST_KWH)
