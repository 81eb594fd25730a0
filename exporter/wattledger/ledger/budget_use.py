"""A calendar budget as a report shows it."""

from collections.abc import Iterable

from msgspec import Struct

from wattledger.config.budgets import SCOPE_LABELS
from wattledger.records import Labels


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


def fullest_first(budgets: Iterable[BudgetUse], filters: Labels) -> list[BudgetUse]:
    """Keeps the budgets of what `filters` select, and sorts them by the share that is used."""
    wanted = {label: value for label, value in filters.items() if label in SCOPE_LABELS}
    kept = [budget for budget in budgets if budget.limit and wanted.items() <= budget.scope.items()]
    for budget in kept:
        budget.used_share = None if budget.used is None else budget.used / budget.limit
    return sorted(kept, key=lambda budget: (-(budget.used_share or 0), budget.budget))
