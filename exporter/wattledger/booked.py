"""PromQL for what was booked in a range. Reports, budgets and dashboards share it, so their totals agree."""

from typing import Literal

Book = Literal["group", "job"]


def booked(book: Book, account: str, seconds: int | str, matchers: str = "", ahead: bool = False) -> str:
    """An instant query for each series' growth in the `seconds` (or `${__range_s}`) before the query's time.

    `account` may be several, joined by `|`. `matchers` select by the book's labels, as in `team="a"`;
    for `basis`, sum by it instead. With `ahead`, the range begins at the query's time and may end in the
    future. Series that did not grow are left out. docs/rules.md has the method.
    """
    whole = f"{seconds}s"
    start, end = ("", f" offset -{whole}") if ahead else (f" offset {whole}", "")

    def over(function: str, copy: str, accounts: str, window: str, offset: str) -> str:
        selector = f'account=~"{accounts}", {matchers}'.removesuffix(", ")
        return f"{function}_over_time({book}:wattledger_booked:{copy}{{{selector}}}[{window}]{offset})"

    def value(accounts: str, dense: str, sparse: str, offset: str) -> str:
        latest = over("last", "total", accounts, dense, offset)
        return f"{latest} or {over('last', 'hourly', accounts, sparse, offset)}"

    at_end = value(account, whole if ahead else "6h", whole, end)
    at_start = value(account, "6h", "2d", start)
    # A book that began before the range, but has no record near its start, counts from its first copy.
    at_first_copy = (
        f"{over('min', 'aged', account, whole, end)} and ignoring (account, basis)"
        f" {over('last', 'aged', 'start_seconds', whole, end)} < time() - {0 if ahead else seconds}"
        f" unless ignoring (account, basis) ({value('kwh', '6h', '2d', start)})"
    )
    before = f'label_replace(-({at_start} or {at_first_copy}), "side", "start", "", "")'
    return f"(sum without (side) ({at_end} or {before}) > 0)"
