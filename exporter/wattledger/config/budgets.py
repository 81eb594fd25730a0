"""The `budgets` list."""

from wattledger.config.section import Section


class BudgetConfig(Section, frozen=True):
    pass
