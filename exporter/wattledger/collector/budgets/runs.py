"""Caps on single jobs."""

from wattledger.collector.budgets.budget import Budget
from wattledger.collector.budgets.standing import Standing
from wattledger.totals.client import Prometheus, matchers

MAX_JOBS = 100
_SHOWN_FROM = 0.8
_TOTALS = {"grams": "job:wattledger_carbon_grams:total", "kwh": "job:wattledger_energy_kwh:total"}
_JOB = ("team", "user", "job_name", "cluster", "scheduler", "job_id")


def largest_runs(prometheus: Prometheus, cap: Budget, now: int, window_seconds: int) -> list[Standing]:
    """The largest job seen in the window, and the others that are near the cap or over it."""

    def totals(scope: dict[str, str]) -> str:
        selection = f'scheduler!="node", job_name!="_other", {matchers(scope)}'.removesuffix(", ")
        return f"last_over_time({_TOTALS[cap.unit]}{{{selection}}}[{window_seconds}s])"

    covered = " unless ".join(map(totals, (cap.scope, *cap.exceptions)))
    jobs = prometheus.values(f"topk({MAX_JOBS}, sum by ({', '.join(_JOB)}) ({covered}))", now)
    ours = cap.labels(cap.scope) | {"scope": "job"}
    return [
        Standing(ours | {label: job.get(label, "") for label in _JOB}, cap, used=used)
        for rank, (job, used) in enumerate(sorted(jobs, key=lambda pair: -pair[1]))
        if rank == 0 or used >= _SHOWN_FROM * cap.limit
    ]
