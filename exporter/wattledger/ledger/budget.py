"""What each budget covers, and what it is called."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from wattledger.config.budgets import EACH, SCOPE_LABELS, BudgetConfig, Unit, parse_limit
from wattledger.errors import UserError
from wattledger.records import UNKNOWN, Labels

MAX_BUDGETS = 5000
MAX_QUERIED = 200
"""Caps on runs, and job names: each looks at single jobs."""


class ScopeKind(Struct, frozen=True, array_like=True):
    """What budgets count: all teams, all users or both; and either all jobs or those of one name."""

    by: tuple[str, ...]
    job_name: str | None

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


class Budget(Struct):
    scope: Labels
    period: str
    limit: float
    unit: Unit
    given_name: str | None
    exceptions: list[Labels] = []
    """Scopes that this one would cover, but that have a budget of their own."""

    @property
    def source(self) -> ScopeKind:
        by = tuple(label for label in self.scope if label != "job_name")
        return ScopeKind(by, self.scope.get("job_name"))

    @property
    def is_for_each(self) -> bool:
        return EACH in self.scope.values()

    def covers(self, labels: Labels) -> bool:
        return _matches(self.scope, labels) and not any(_matches(other, labels) for other in self.exceptions)

    def name(self, labels: Labels) -> str:
        """Names the budget for `labels`, which are its scope or one that its `*` stands for."""
        if self.given_name:
            each = [labels[label] for label, value in self.scope.items() if value != labels[label]]
            return f"{self.given_name} ({', '.join(each)})" if each else self.given_name
        who = ", ".join(f"{label.removesuffix('_name')} {value}" for label, value in labels.items())
        name = f"{who or 'site'} per {self.period}"
        return f"{name} (energy)" if self.unit == "kwh" else name

    def labels(self, labels: Labels) -> Labels:
        scope = ",".join(self.scope) or "site"
        return {"budget": self.name(labels), "period": self.period, "scope": scope, **labels}


def _matches(scope: Labels, labels: Labels) -> bool:
    """Whether a scope covers these labels. `*` leaves out `none`, which is not a team or a user."""
    return all(
        labels[label] != UNKNOWN if value == EACH else labels[label] == value
        for label, value in scope.items()
    )


def read_budgets(configs: Sequence[BudgetConfig]) -> list[Budget]:
    budgets = [_budget(config) for config in configs]
    queried = [budget for budget in budgets if budget.period == "run" or "job_name" in budget.scope]
    if len(budgets) > MAX_BUDGETS or len(queried) > MAX_QUERIED:
        raise UserError(f"budgets: the limit is {MAX_BUDGETS}, of which {MAX_QUERIED} for runs or job names")
    for name, count in Counter(budget.name(budget.scope) for budget in budgets).items():
        if count > 1:
            raise UserError(f"budgets: {count} are called {name!r}. Keep one, or give each its own `name`.")
    # A team's and a user's month are different sums, but all caps on runs measure the same thing.
    rivals = defaultdict(list)
    for budget in budgets:
        kind = () if budget.period == "run" else tuple(budget.scope)
        rivals[budget.period, budget.unit, kind].append(budget)
    for group in rivals.values():
        for budget in group:
            if budget.is_for_each or budget.period == "run":
                budget.exceptions = [other.scope for other in group if _outranks(other, budget)]
    return budgets


def _outranks(other: Budget, budget: Budget) -> bool:
    """Whether `other` replaces `budget` where both apply. The narrower wins, and a team beats a user."""
    return _named(other) > _named(budget) or budget.scope.get("team") == EACH != other.scope["team"]


def _named(budget: Budget) -> set[tuple[str, str]]:
    return {pair for pair in budget.scope.items() if pair[1] != EACH}


def _budget(config: BudgetConfig) -> Budget:
    scope = {label: value for label in SCOPE_LABELS if (value := getattr(config, label))}
    if config.period == "run":
        scope = {label: value for label, value in scope.items() if value != EACH}
    return Budget(scope, config.period, *parse_limit(config.limit), config.name)
