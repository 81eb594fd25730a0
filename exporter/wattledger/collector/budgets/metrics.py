"""What the collector publishes about budgets."""

from wattledger.serve.exposition import Metric

_BUDGET = ("budget", "period", "scope", "team", "user", "job_name")
_USE = (*_BUDGET, "cluster", "scheduler", "job_id")

LIMIT_GRAMS = Metric("wattledger_budget_limit_grams", "gauge", _BUDGET, "A carbon budget's limit.")
LIMIT_KWH = Metric("wattledger_budget_limit_kwh", "gauge", _BUDGET, "An energy budget's limit.")
USED_GRAMS = Metric(
    "wattledger_budget_used_grams",
    "gauge",
    _USE,
    "Carbon so far in this period, absent while unknown. For a cap on runs: that of the largest jobs.",
)
USED_KWH = Metric(
    "wattledger_budget_used_kwh",
    "gauge",
    _USE,
    "Energy so far in this period, absent while unknown. For a cap on runs: that of the largest jobs.",
)
REMAINING_GRAMS = Metric(
    "wattledger_budget_remaining_grams", "gauge", _BUDGET, "The limit less the use: negative once exceeded."
)
REMAINING_KWH = Metric(
    "wattledger_budget_remaining_kwh", "gauge", _BUDGET, "The limit less the use: negative once exceeded."
)
PROJECTED_GRAMS = Metric(
    "wattledger_budget_projected_grams", "gauge", _BUDGET, "Carbon by the period's end, at the recent pace."
)
PROJECTED_KWH = Metric(
    "wattledger_budget_projected_kwh", "gauge", _BUDGET, "Energy by the period's end, at the recent pace."
)
HISTORY = Metric(
    "wattledger_budget_history_ratio",
    "gauge",
    _BUDGET,
    "The part of the projection's window for which use is known. Below 1 on a new site.",
)
BURN = Metric(
    "wattledger_budget_burn_ratio",
    "gauge",
    (*_BUDGET, "window"),
    "The pace in a short and a long window, where 1 would use exactly the limit in a whole period.",
)
PARTIAL = Metric("wattledger_budget_partial", "gauge", _BUDGET, "1 if some of this period's use is missing.")
ESTIMATED = Metric(
    "wattledger_budget_estimated_ratio",
    "gauge",
    (*_BUDGET, "reason"),
    "The part of the last day's use that rests on a guessed zone (guess) or a node's power model (model).",
)
UNMATCHED = Metric(
    "wattledger_budget_unmatched_seconds",
    "gauge",
    _BUDGET,
    "The length of the known history if no job in it matches the budget, and otherwise 0.",
)
PERIOD_START = Metric(
    "wattledger_budget_period_start_time_seconds", "gauge", _BUDGET, "When the present period began."
)
PERIOD_END = Metric(
    "wattledger_budget_period_end_time_seconds", "gauge", _BUDGET, "When the present period ends."
)

LIMIT = {"grams": LIMIT_GRAMS, "kwh": LIMIT_KWH}
USED = {"grams": USED_GRAMS, "kwh": USED_KWH}
REMAINING = {"grams": REMAINING_GRAMS, "kwh": REMAINING_KWH}
PROJECTED = {"grams": PROJECTED_GRAMS, "kwh": PROJECTED_KWH}
