"""Budgets as the collector published them."""

import re

from msgspec import Struct

from wattledger.config.budgets import SCOPE_LABELS
from wattledger.totals.client import Labels, Prometheus
from wattledger.totals.coverage import SLOT_SECONDS

_NAMES = "wattledger_budget_(limit|used|projected|partial)(?:_(grams|kwh))?"


class BudgetUse(Struct):
    budget: str
    period: str
    scope: Labels
    unit: str = ""
    limit: float = 0.0
    used: float | None = None
    used_share: float | None = None
    projected: float | None = None
    partial: bool = False


def read_budgets(prometheus: Prometheus, filters: Labels, at: int) -> list[BudgetUse]:
    """The calendar budgets of what `filters` select, fullest first."""
    selector = f'{{__name__=~"{_NAMES}", period!="run"}}'
    # Older samples only bridge a failed scrape: they may be of a budget that has been removed.
    published = prometheus.values(selector, at) or prometheus.values(
        f"last_over_time({selector}[{SLOT_SECONDS}s])", at
    )
    budgets: dict[str, BudgetUse] = {}
    for labels, value in published:
        scope = {
            label: labels.get(f"exported_{label}") or labels.get(label, "")
            for label in labels.get("scope", "").split(",")
            if label in SCOPE_LABELS
        }
        name = labels.get("budget", "")
        budget = budgets.setdefault(name, BudgetUse(name, labels.get("period", ""), scope))
        if found := re.fullmatch(_NAMES, labels["__name__"]):
            setattr(budget, found[1], value if found[2] else bool(value))
            budget.unit = found[2] or budget.unit
    wanted = {label: value for label, value in filters.items() if label in SCOPE_LABELS}
    kept = [budget for budget in budgets.values() if budget.limit and wanted.items() <= budget.scope.items()]
    for budget in kept:
        budget.used_share = None if budget.used is None else budget.used / budget.limit
    return sorted(kept, key=lambda budget: (-(budget.used_share or 0), budget.budget))
