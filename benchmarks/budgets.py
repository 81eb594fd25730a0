"""Times reports and the collector's budgets over the 30 days of a 200-node site in benchmarks/dashboards.py.

python -m benchmarks.budgets [--keep DIR]
"""

import json
import resource
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import click

from benchmarks.common import cpu_seconds, print_table
from benchmarks.dashboards import END, keep_option, make_jobs, month_of
from tests.support.budgeting import keeper
from tests.support.history import START

WHOLE = f"--from={START} --to={END} --format=json"
REPORTS = ("--by=team", "--by=user", "--by=job_name --team=team0", "--by=job_name", "--job=5000")
BUDGETS = [
    {scope: "*", "period": period, "limit": "500 kg"}
    for scope in ("team", "user")
    for period in ("day", "month")
]


def timed(server, action):
    def clocks():
        own = sum(
            sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        return time.perf_counter(), own, cpu_seconds(server.process.pid)

    before, result = clocks(), action()
    return result, [after - first for first, after in zip(before, clocks(), strict=True)]


def measure(server, jobs, state_dir):
    truth, rows = sum(job.kwh(END) - job.kwh(START) for job in jobs), []
    for flags in REPORTS:
        command = f"wattledger report --prometheus.url={server.url} {WHOLE} {flags}".split()
        text, seconds = timed(server, partial(subprocess.check_output, command))
        assert (
            "team0" in flags or "--job=" in flags or abs(json.loads(text)["total"]["kwh"] / truth - 1) < 1e-6
        )
        rows.append((f"report {flags}", *seconds))
    with keeper(state_dir, server.url, BUDGETS) as kept:
        for title, at in ("first reading of the month", END - 1300), ("a later update", END - 1240):
            rows.append((f"440 budgets, {title}", *timed(server, partial(kept.step, at))[1]))
        used = kept.poll(END).total("wattledger_budget_used_grams", scope="user", period="month")
        assert abs(used / 450 / truth - 1) < 1e-6
    print_table([f"{len(jobs):,} jobs", "Wall s", "Own CPU s", "Prometheus CPU s"], rows)
    print(f"budgets.db: {(state_dir / 'budgets.db').stat().st_size / 1e6:.1f} MB")


@click.command(help=__doc__)
@keep_option
def main(keep):
    jobs = make_jobs(24.0)
    with month_of(jobs, keep) as server, tempfile.TemporaryDirectory() as state_dir:
        measure(server, jobs, Path(state_dir))


if __name__ == "__main__":
    main()
