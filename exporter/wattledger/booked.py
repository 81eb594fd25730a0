"""PromQL for what was booked in a range. Reports, budgets and dashboards share it, so their totals agree."""

from typing import Literal

Book = Literal["group", "job"]

# A book can be away for as long as the rules' memory and then go on, so a range must look that far back.
# Only rules with more than the usual memory record the `kept` copy, so that other sites do not pay for it.
USUAL_MEMORY_SECONDS = 6 * 3600
LONGEST_MEMORY_SECONDS = 31 * 86400


def booked(book: Book, account: str, seconds: int | str, matchers: str = "", ahead: bool = False) -> str:
    """An instant query for each series' growth in the `seconds` (or `${__range_s}`) before the query's time.

    `account` may be several, joined by `|`. `matchers` select by the book's labels, as in `team="a"`;
    for `basis`, sum by it instead. With `ahead`, the range begins at the query's time and may end in the
    future. Series that did not grow are left out. docs/rules.md has the method.
    """
    whole, usual, longest = (f"{span}s" for span in (seconds, USUAL_MEMORY_SECONDS, LONGEST_MEMORY_SECONDS))
    start, end = ("", f" offset -{whole}") if ahead else (f" offset {whole}", "")

    def over(function: str, copy: str, accounts: str, window: str, offset: str) -> str:
        selector = f'account=~"{accounts}", {matchers}'.removesuffix(", ")
        return f"{function}_over_time({book}:wattledger_booked:{copy}{{{selector}}}[{window}]{offset})"

    def latest(accounts: str, offset: str, **windows: str) -> str:
        return " or ".join(over("last", copy, accounts, window, offset) for copy, window in windows.items())

    at_start = latest(account, start, total=usual, kept=longest)
    at_end = latest(account, end, total=whole if ahead else usual, kept=whole, hourly=whole)
    # A book that began over an hour before the range, with nothing stored from then, counts from its first
    # copy. Groups are copied every hour, changed or not, so their sparse copy can tell.
    stored = latest("kwh", start, **{"hourly" if book == "group" else "total": usual, "kept": longest})
    at_first_copy = (
        f"{over('min', 'aged', account, whole, end)} and ignoring (account, basis)"
        f" {over('last', 'aged', 'start_seconds', whole, end)} < time() - {0 if ahead else seconds} - 3600"
        f" unless ignoring (account, basis) ({stored})"
    )
    before = f'label_replace(-({at_start} or {at_first_copy}), "side", "start", "", "")'
    return f"(sum without (side) ({at_end} or {before}) > 0)"
