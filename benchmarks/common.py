"""What the benchmarks share."""

import time

BUDGETS = [
    {scope: "*", "period": period, "limit": "500 kg"}
    for scope in ("team", "user")
    for period in ("day", "month")
]
"""With 20 teams and 200 users, these are 440."""


def cpu_seconds(pid):
    """A process's CPU time to the nanosecond, ended threads included; /proc counts in hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def print_table(headers, rows):
    """As Markdown, for docs/performance.md."""
    for cells in (headers, ["---"] * len(headers), *rows):
        print(
            "| "
            + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
            + " |"
        )
    print(flush=True)
