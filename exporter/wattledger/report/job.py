"""One job's whole life."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from wattledger import units
from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.report.figures import PLACE, Figures, guess_note, read_prices
from wattledger.totals.client import Labels, Prometheus, matchers
from wattledger.totals.periods import Period
from wattledger.totals.use import Use, read_gaps

LABELS = ("job_id", "job_name", "team", "user", "scheduler", "cluster")
_WHERE = ("cluster", "scheduler")
_EXAMPLES = 5


class Footprint(Struct):
    labels: Labels
    tasks: int
    start: float
    seconds: float
    """From first start to last end, less any time between tasks."""
    figures: Figures
    opening_kwh: float
    """The part of `figures.kwh` from before Prometheus saw the job."""
    currency: str
    notes: list[str]


class _Book(Struct):
    """A job has several if it was relabelled, came back after the memory, or ran as the books reopened."""

    labels: Labels
    use: Use
    others: dict[str, float] = {}

    @property
    def place(self) -> tuple[str, ...]:
        return tuple(self.labels.get(label, "") for label in _WHERE)

    @property
    def owner(self) -> tuple[str, ...]:
        return *self.place, self.labels.get("user", "")

    @property
    def start(self) -> float:
        return float(self.labels["started"]) - self.others.get("opening_seconds", 0)

    @property
    def end(self) -> float:
        return float(self.labels["started"]) + self.others.get("seconds", 0)


def read_job(
    prometheus: Prometheus, config: Config, wanted: str, filters: Labels, within: Period, ever: Period
) -> Footprint:
    """The job that ran `within`, with all that it used in the longer time `ever`."""
    books = _find(prometheus, wanted.strip(), filters, within, ever)
    places = {book.place for book in books}
    if len(places) > 1:
        choices = (
            f"--cluster {cluster!r} --scheduler {scheduler!r}" for cluster, scheduler in sorted(places)
        )
        raise UserError(f"Several jobs have the id {wanted!r}. Add {' or '.join(choices)}.")
    ids = {book.labels["job_id"] for book in books}
    labels = {label: books[-1].labels.get(label, "") for label in LABELS}
    end = min(ever.end, int(max(book.end for book in books)) + 900)
    life = Period(min(int(books[0].start), end - 1), end)  # A node's clock may be ahead.
    prices = read_prices(prometheus, config, life)
    parts = [(tuple(book.labels.get(label, "") for label in PLACE), book.use) for book in books]
    booked = prices.figures(parts)
    notes = [*guess_note(book.use for book in books), *filter(None, [prices.note])]
    opening_kwh = _add_openings(books)
    figures = prices.figures(parts)
    figures.idle_share, figures.modelled_share = booked.idle_share, booked.modelled_share
    if opening_kwh:
        notes.append(
            f"{units.kwh(opening_kwh)} of job {labels['job_id']} was used before Prometheus saw it."
            " Its carbon is at the default intensity, and the shares leave it out."
        )
    gaps = read_gaps(prometheus, ("job_id",), matchers(dict(zip(_WHERE, *places, strict=True))), *life)
    notes += [
        f"Partial: an exporter lost {units.duration(seconds)} of readings while it had job {job['job_id']}."
        for job, seconds in gaps
        if job["job_id"] in ids
    ]
    if len(ids) > 1:
        labels["job_id"] = wanted.strip()
    start = min(book.start for book in books)
    return Footprint(
        labels, len(ids), start, _running_seconds(books), figures, opening_kwh, prices.currency, notes
    )


def _find(prometheus: Prometheus, wanted: str, filters: Labels, within: Period, ever: Period) -> list[_Book]:
    """By id; by the id of a Slurm array or heterogeneous job; or by a name that only one job has."""

    def last(selection: str, period: Period = within) -> str:
        selector = ", ".join(filter(None, (selection, matchers(filters))))
        return f"last_over_time(job:wattledger_booked:total{{{selector}}}[{period.end - period.start}s])"

    is_number = wanted.isascii() and wanted.isdecimal()
    selection = f'job_id=~"{wanted}([_+][0-9]+)?"' if is_number else matchers({"job_id": wanted})
    found = prometheus.values(last(selection), within.end)
    if not found:
        by_name = last(matchers({"job_name": wanted, "account": "kwh"}))
        named = prometheus.values(f"topk({_EXAMPLES}, sum by (job_id) ({by_name}))", within.end)
        if len(named) > 1:
            ids = ", ".join(sorted(repr(labels["job_id"]) for labels, _ in named))
            raise UserError(f"Several jobs are called {wanted!r}. Give an id, such as {ids}.")
        if named:
            selection = matchers(named[0][0] | {"job_name": wanted})
            found = prometheus.values(last(selection), within.end)
    if not found:
        raise UserError(
            f"{prometheus.url} holds no job {wanted!r}. A job appears about a minute after its start, and"
            " stays for Prometheus's retention. `wattledger report --by job` lists them."
        )
    books = _books(found)
    if ever != within:
        # An array's other tasks belong to it. Another run under an id that was found does not.
        seen = {book.labels["job_id"] for book in books.values()}
        owners = {book.owner for book in books.values()}
        books = {
            key: book
            for key, book in _books(prometheus.values(last(selection, ever), ever.end)).items()
            if key in books or (book.labels["job_id"] not in seen and book.owner in owners)
        }
    return sorted(books.values(), key=lambda book: float(book.labels["started"]))


def _books(found: list[tuple[Labels, float]]) -> dict[tuple[str, ...], _Book]:
    books: dict[tuple[str, ...], _Book] = {}
    for labels, value in found:
        key = tuple(labels.get(label, "") for label in (*LABELS, "grid_zone", "started"))
        book = books.setdefault(key, _Book(labels, Use()))
        if labels["account"] in Use.__struct_fields__:
            book.use.post(labels, value)
        else:
            book.others[labels["account"]] = value
    return books


def _add_openings(books: Sequence[_Book]) -> float:
    """Moves opening balances into the totals, less what an earlier book of the same run holds."""
    earlier: dict[str, list[_Book]] = defaultdict(list)
    total_kwh = 0.0
    for book in books:
        same_job = earlier[book.labels["job_id"]]
        if book.use.opening_kwh:
            kwh = max(0, book.use.opening_kwh - sum(old.use.kwh for old in same_job if old.end > book.start))
            book.use.add(Use(kwh, book.others.get("opening_grams", 0) * kwh / book.use.opening_kwh))
            total_kwh += kwh
        same_job.append(book)
    return total_kwh


def _running_seconds(books: Sequence[_Book]) -> float:
    seconds = reached = 0.0
    for book in sorted(books, key=lambda book: book.start):
        seconds += max(0, book.end - max(book.start, reached))
        reached = max(reached, book.end)
    return seconds
