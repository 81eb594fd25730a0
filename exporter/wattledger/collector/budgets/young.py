"""Jobs so young that an emptied Prometheus, unaware of its former books, would book them from zero again."""

from collections.abc import Sequence

from msgspec import Struct

from wattledger.totals.client import Prometheus
from wattledger.totals.use import Key, Use, read_balances

YOUNG_SECONDS = 420
"""New books take a job from zero if it began up to two minutes and a rule interval before they opened."""
JOB = ("job_id", "scheduler", "cluster")


class Young(Struct, array_like=True):
    """What a job had added to a tally at the last reading."""

    key: Key
    """The tally's labels, then `JOB`."""
    use: Use
    repeated: float = 0.0
    """The part of it that newer books hold too."""


def read_young(prometheus: Prometheus, by: Sequence[str], selection: str, now: int) -> dict[Key, Use]:
    hundreds = range((now - YOUNG_SECONDS) // 100, now // 100 + 1)
    started = f'started=~"({"|".join(map(str, hundreds))})[0-9][0-9]"'
    selection = f"{selection}, {started}".removeprefix(", ")
    books = read_balances(prometheus, (*by, *JOB), selection, now - YOUNG_SECONDS, now)
    # One with an opening balance is only new to these books.
    return {key: use for key, use in books.items() if use.kwh and not use.opening_kwh}


def compared(
    young: Sequence[Young], prometheus: Prometheus, by: Sequence[str], selection: str, opened: int, now: int
) -> list[Young]:
    """With the new books. These hold all of a job's energy but for its opening balance."""
    books = read_balances(prometheus, (*by, *JOB), selection, opened, now)
    return [
        Young(job.key, job.use, max(0.0, 1 - books[job.key].opening_kwh / job.use.kwh))
        if job.key in books
        else job
        for job in young
    ]
