"""The `budgets` list."""

import re
import unicodedata
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta
from msgspec.structs import force_setattr

from wattledger.config.price import PriceConfig, currency_code
from wattledger.config.section import Section

EACH = "*"
SCOPE_LABELS = ("cluster", "department", "team", "user", "job_name")
Unit = Literal["grams", "kwh", "cost"]
_Text = Annotated[str, Meta(max_length=200)]

_CURRENCY = "[A-Za-z]{3}|[€$£¥]"
_UNITS_TEXT = "the unit g, kg, t, kWh or MWh, or the `currency` of `price`"
PERIODS = ("day", "week", "month", "quarter", "year", "run")
PERIOD_WORDS = {"daily": "day", "annual": "year", "annually": "year", "job": "run"}
_UNITS: tuple[tuple[str, Unit, float], ...] = (
    ("g|grams?", "grams", 1),
    ("kgs?|kilos?|kilograms?", "grams", 1e3),
    ("t|tonnes?|metrictons?", "grams", 1e6),
    ("wh", "kwh", 1e-3),
    ("kwh", "kwh", 1),
    ("mwh", "kwh", 1e3),
    ("gwh", "kwh", 1e6),
)


class Limit(NamedTuple):
    amount: float
    unit: Unit
    currency: str = ""


def parse_limit(text: str) -> Limit:
    """Reads `500kg`, `0,5 t`, `1 500 kWh`, `500 kgCO₂e`, `500 EUR` or `€500`."""
    plain = re.sub(rf"^({_CURRENCY})\s*(\d.*)", r"\2 \1", unicodedata.normalize("NFKC", text))
    found = re.fullmatch(r"([\d.,\s'’_]*\d(?:[eE][-+]?\d\d?)?)\.?(.*)", plain)
    if not found:
        raise ValueError(f"`limit`: expected an amount such as 500 kg or 2 MWh, got {text!r}")
    word = re.sub(r"[\s.·]", "", found[2])
    if not word:
        raise ValueError(
            f"`limit`: {text} has no unit, so it could be carbon or energy. Add g, kg, t, kWh or MWh"
        )
    for pattern, unit, size in _UNITS:
        gas = "((of)?co2(-?eq?)?)?" if unit == "grams" else ""
        # Letter case is free, except where it turns mega into milli.
        if re.fullmatch(f"({pattern}){gas}", word.lower()) and word != "mWh":
            return Limit(float(f"{_number(found[1]) * size:.12g}"), unit)
    if re.fullmatch(_CURRENCY, word) and word != "mWh":
        return Limit(_number(found[1]), "cost", word)
    raise ValueError(f"`limit`: expected {_UNITS_TEXT}, got {found[2].strip()!r}")


def _number(text: str) -> float:
    text = re.sub(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))", "", text.strip())
    readings = {
        float(text.replace(thousands, "").replace(point, "."))
        for thousands, point in (",.", ".,")
        if re.fullmatch(rf"(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)([{point}]\d+)?([eE].*)?", text)
    }
    if len(readings) > 1:
        raise ValueError(
            f"`limit`: {text} could be {min(readings):g} or {max(readings):g}; write one of those"
        )
    if not readings or not min(readings):
        raise ValueError(f"`limit`: expected a number above zero, got {text!r}")
    return readings.pop()


def _looks_like_a_pattern(label: str, value: str) -> bool:
    """A job's name may hold any sign, so only its ends tell."""
    return bool(re.search(r"^[*^]|(\*|\.\+)$" if label == "job_name" else r"[*?|^[]|\.\+", value.strip()))


class BudgetConfig(Section, frozen=True, kw_only=True):
    period: _Text
    limit: _Text
    cluster: _Text | None = None
    department: _Text | None = None
    team: _Text | None = None
    user: _Text | None = None
    job_name: _Text | None = None
    name: _Text | None = None

    def __post_init__(self) -> None:
        parse_limit(self.limit)
        word = self.period.strip().lower()
        period = PERIOD_WORDS.get(word, word.removesuffix("ly"))
        if period not in PERIODS:
            raise ValueError(f"`period`: expected one of {', '.join(PERIODS)}, got {self.period!r}")
        force_setattr(self, "period", period)
        for key in (*SCOPE_LABELS, "name"):
            if (value := getattr(self, key)) is not None:
                if not value.strip() or not value.isprintable():
                    raise ValueError(f"`{key}`: expected a name, got {value!r}")
                force_setattr(self, key, value.strip())
                if key != "name" and value.strip() != EACH and _looks_like_a_pattern(key, value):
                    raise ValueError(
                        f'`{key}`: expected an exact name or "*", got the pattern {value!r}.'
                        " To give several teams one budget, put them in one of `departments`"
                    )
        if self.job_name == EACH and period != "run":
            raise ValueError('job names have no bound, so `job_name: "*"` needs `period: run`')

    def check_currency(self, price: PriceConfig | None) -> None:
        if given := parse_limit(self.limit).currency:
            ours = price.currency if price else ""
            if currency_code(given) != currency_code(ours):
                raise ValueError(f"budgets: `limit`: expected {_UNITS_TEXT}, got {given!r}")
