"""PromQL that several dashboards share."""

from typing import Literal

from wattledger.booked import Book, booked

RANGE = "${__range_s}"
JOB = "cluster, scheduler, job_id, job_name, team, user"
RUN = f"{JOB}, started"
"""`started` tells two jobs apart when a scheduler uses an id again."""

FILTERS = {
    "cluster": "Cluster",
    "scheduler": "Scheduler",
    "grid_zone": "Zone",
    "team": "Team",
    "user": "User",
    "job_name": "Job",
}
"""Each filter is named after its label, and narrows the choices of those after it."""


def matching(*labels: str) -> str:
    return ", ".join(f'{label}=~"${label}"' for label in labels)


GROUP_FILTERS = [label for label in FILTERS if label != "job_name"]
GROUPS = matching(*GROUP_FILTERS)
JOBS = matching(*FILTERS)


class Books:
    """What was booked to the jobs that `matchers` select, in the dashboard's range."""

    def __init__(self, book: Book, matchers: str) -> None:
        self._book: Book = book
        self._matchers = matchers

    def total(self, account: str, by: str = "") -> str:
        return f"sum by ({by}) {booked(self._book, account, RANGE, self._matchers)}"

    def kwh(self, by: str = "") -> str:
        return self.total("kwh", by)

    def grams(self, by: str = "") -> str:
        return self.total("grams", by)

    def kg(self, by: str = "") -> str:
        return f"{self.grams(by)} / 1000"

    def cost(self) -> str:
        """By `currency`, with a `caption` that says if some energy has no price."""
        place = "cluster, grid_zone"
        # A central store has each shard's copy of a price.
        prices = f"avg by ({place}, currency) (last_over_time(zone:wattledger_price_per_kwh:avg[{RANGE}s]))"
        costs = f"sum by (currency) ({prices} * on ({place}) group_left () {self.kwh(place)})"
        # Zero where there is a price and no energy, so that no figure always means no price.
        costs = f"({costs} or on () 0 * max by (currency) ({prices}))"
        unpriced = f"({self.kwh(place)} unless on ({place}) {prices})"
        return (
            f'label_replace({costs} and on () {unpriced}, "caption", "$1 (partial)", "currency", "(.*)")'
            f' or on (currency) label_replace({costs}, "caption", "$1 ", "currency", "(.*)")'
        )


def so_far(accounts: str, matchers: str, by: str, window: str = f"{RANGE}s") -> str:
    """Jobs' whole books up to the end of the range, however early they began."""
    selector = f'{{account=~"{accounts}", {matchers}}}'
    return (
        f"sum by ({by}) (last_over_time(job:wattledger_booked:total{selector}[6h])"
        f" or last_over_time(job:wattledger_booked:hourly{selector}[{window}]))"
    )


def seen(edge: Literal["min", "max"], series: str) -> str:
    """When in the range each series was first or last there. `timestamp()` takes minutes over a month."""
    return f"{edge}_over_time(({series} * 0 + time())[{RANGE}s:])"


def own(promql: str, *labels: str) -> str:
    """Takes back the exporter's labels, where the scrape added its own of the same names."""
    for label in labels:
        promql = f'label_replace({promql}, "{label}", "$1", "exported_{label}", "(.+)")'
    return promql


def published(name: str, by: str, *matchers: str, form: str = "{}") -> str:
    """The chosen clusters' series of an exporter's metric, each put into `form`.

    It gives one for each `by`, though two replicas may have stored it. A scrape may have renamed `cluster`.
    """
    places = (
        'cluster=~"$cluster", exported_cluster=""',
        'exported_cluster=~"$cluster", exported_cluster!=""',
    )
    plain, renamed = (
        form.format(f"wattledger_{name}{{{', '.join([*matchers, place])}}}") for place in places
    )
    owners = [label for label in ("team", "user") if label in by]
    return f"max by ({by}) ({own(f'{plain} or ' + own(renamed, 'cluster'), *owners)})"
