"""PromQL for what was booked in a range. Reports, budgets and dashboards share it, so their totals agree."""

from typing import Literal

Book = Literal["group", "job"]


def booked(book: Book, account: str, seconds: int | str, matchers: str = "") -> str:
    """An instant query for each series' growth in the `seconds` (or `${__range_s}`) before the query's time.

    `account` may be several, joined by `|`. `matchers` select by the book's labels, as in `team="a"`;
    for `basis`, sum by it instead. Series that did not grow are left out. docs/rules.md has the method.
    """

    def over(function: str, copy: str, accounts: str, window: str) -> str:
        selector = f'account=~"{accounts}", {matchers}'.removesuffix(", ")
        return f"{function}_over_time({book}:wattledger_booked:{copy}{{{selector}}}{window})"

    def at_start(accounts: str) -> str:
        dense = over("last", "total", accounts, f"[6h] offset {seconds}s")
        return f"{dense} or {over('last', 'hourly', accounts, f'[2d] offset {seconds}s')}"

    whole = f"[{seconds}s]"
    at_end = f"{over('last', 'total', account, '[6h]')} or {over('last', 'hourly', account, whole)}"
    # A book that began before the range, but has no record near its start, counts from its first copy.
    at_first_copy = (
        f"{over('min', 'aged', account, whole)}"
        f" and ignoring (account, basis) {over('last', 'aged', 'start_seconds', whole)} < time() - {seconds}"
        f" unless ignoring (account, basis) ({at_start('kwh')})"
    )
    before = f'label_replace(-({at_start(account)} or {at_first_copy}), "side", "start", "", "")'
    return f"(sum without (side) ({at_end} or {before}) > 0)"
