"""Answers a question of the API from a ledger."""

from collections.abc import Callable, Sequence

from wattledger.config.price import PriceConfig
from wattledger.ledger.answers import Answers, Document
from wattledger.ledger.budget_use import BudgetUse, fullest_first
from wattledger.ledger.database import Database
from wattledger.ledger.question import Question
from wattledger.ledger.usage import Usage

Budgets = Callable[[Usage, int], Sequence[BudgetUse]]
"""Gives the calendar budgets as they stood at a time."""


def answer(database: Database, question: Question, price: PriceConfig | None, budgets: Budgets) -> Document:
    """Answers a question. `price` is for energy that was booked with none."""
    with database.read() as connection:
        usage = Usage(connection, question.price or price, reprice=bool(question.price), by_run=True)
        answers = Answers(usage, question.zone, question.filters)
        if question.kind == "job":
            return answers.job(question.job, question.period if question.is_dated else None, question.now)
        if question.kind == "jobs":
            return answers.jobs(question.period, question.after, question.limit)
        status = fullest_first(budgets(Usage(connection), question.period.end), question.filters)
        return answers.usage(question.period, question.by, status)
