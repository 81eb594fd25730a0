"""The statement's tables: the totals, and the workings from which each can be redone."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from wattledger.errors import UserError
from wattledger.grid.yearly import Zone, zones
from wattledger.groupings import BUNDLED_SOURCES, FACTOR_COLUMNS
from wattledger.report.statement import markup
from wattledger.report.statement.markup import name, names, number, text
from wattledger.report.statement.totals import Key, PeriodTotals, Sum
from wattledger.report.terminal import title_of

MAX_ROWS = 20_000
PARTIAL = "†"
ESTIMATED = "≈"
"""In small print, the terminal's tilde would pass for a minus sign."""

Column = tuple[str, Callable[[Sum], str]]
"""A heading, and what writes its cells."""


def summary(totals: PeriodTotals) -> Iterator[str]:
    if totals.owners:
        yield _section(totals, totals.owner_words, [], totals.owners)
    if not totals.owners or len(totals.by(totals.dates)) > 1:
        yield _section(totals, totals.dates, [], totals.dates)


def details(totals: PeriodTotals) -> Iterator[str]:
    if totals.owners and len(totals.by(totals.dates)) > 1:
        yield _section(totals, [*totals.owner_words, *totals.dates], totals.owners, totals.dates)
    if totals.lists_teams:
        yield _section(totals, ["team"], totals.owners, ["team"])
    yield _workings(totals)


def _section(totals: PeriodTotals, words: Sequence[str], outer: Sequence[str], inner: Sequence[str]) -> str:
    """Writes a row for each value of the labels `inner`, under a heading for each of `outer`."""
    columns = list(_amounts(totals, exact=False).values())
    columns.append(("Measured", lambda of: markup.share(of.measured_share)))
    rows = totals.by([*outer, *inner])
    cells = {key: _labels(key[len(outer) :], each) for key, each in rows.items()}
    table = _table(totals, outer, list(map(title_of, inner)), rows, cells, columns)
    return markup.section(f"By {' and '.join(words).replace('_', ' ')}", table, css="totals")


def _workings(totals: PeriodTotals) -> str:
    labels = [*totals.owners, *totals.dates]
    rows = totals.by([*labels, *FACTOR_COLUMNS])
    if len(rows) > MAX_ROWS:
        raise UserError(
            f"That statement would have {len(rows):,} rows of workings, and the limit is {MAX_ROWS:,}."
            " Shorten the period, add a filter, take something from --by, or use --format csv."
        )
    references = _references(totals)
    cells = {
        key: [*_labels(key[len(totals.owners) : len(labels)], each), references[key[len(labels) :]]]
        for key, each in rows.items()
    }
    amounts = _amounts(totals, exact=True)
    amounts.pop("embodied", None)  # It does not follow from the energy.
    rates = _rates(totals)
    columns = [column for key in amounts for column in (rates.get(key), amounts[key]) if column]
    how = (
        "IT kWh × PUE = facility kWh. Facility kWh × intensity ÷ 1,000 = kg CO₂e. Facility kWh × price ="
        " cost. The ledger multiplies every five minutes, so an intensity or a price that varied is shown as"
        " its mean, weighted by the row's use. These rows add up to those of the tables above."
    )
    table = _table(totals, totals.owners, [*map(title_of, totals.dates), "Factors"], rows, cells, columns)
    return markup.section("Workings", markup.paragraph(how), table, css="workings")


def factors(totals: PeriodTotals) -> str:
    references, rates = _references(totals), _rates(totals)
    columns = [_amounts(totals, exact=False)["facility"], *(rates[key] for key in rates if key != "facility")]
    clusters, dates = totals.by([*FACTOR_COLUMNS, "cluster"]), totals.by([*FACTOR_COLUMNS, totals.dates[0]])
    rows, bundled = [], zones()
    for key, each in sorted(totals.by(FACTOR_COLUMNS).items(), key=lambda row: int(references[row[0]][1:])):
        zone, pue, intensity_source, price_source = key
        if intensity_source in BUNDLED_SOURCES.values():
            intensity_source += f": {_citation(bundled.get(zone.upper()), each)}"
        used = [found[-1] for found in dates if found[:-1] == key]
        where = names(found[-1] for found in clusters if found[:-1] == key and found[-1])
        when = " to ".join(f"<time>{text(date)}</time>" for date in dict.fromkeys([used[0], used[-1]]))
        sources = f"Intensity: {name(intensity_source)}<br>Price: {name(price_source)}"
        cells = [references[key], f"{where}<small>{when}</small>", name(zone), sources, f"{pue:g}"]
        rows.append([*cells, *(write(each) for _, write in columns)])
    header = ["Factors", "Used for", "Zone", "Sources", "PUE", *(heading for heading, _ in columns)]
    return markup.section("Factors", markup.table(header, [("", rows)], 4), css="factors")


def _citation(zone: Zone | None, used: Sum) -> str:
    """The ledger keeps a yearly figure but not its publisher, so that is named only if ours is the same."""
    if zone and math.isclose(used.grams, used.facility_kwh * zone.grams_per_kwh, rel_tol=1e-6):
        return zone.citation
    return "from the tables of another version of wattledger, wholly or in part"


def _references(totals: PeriodTotals) -> dict[Key, str]:
    """Numbers the factors in the order of their first use."""
    keys = dict.fromkeys(key[1:] for key in totals.by([totals.dates[0], *FACTOR_COLUMNS]))
    return {key: f"F{index}" for index, key in enumerate(keys, 1)}


def _table(
    totals: PeriodTotals,
    outer: Sequence[str],
    titles: Sequence[str],
    rows: dict[Key, Sum],
    labels: dict[Key, list[str]],
    columns: Sequence[Column],
) -> str:
    groups = (
        (names(heading), [[*labels[key], *(write(rows[key]) for _, write in columns)] for key in keys])
        for heading, keys in groupby(rows, lambda key: key[: len(outer)])
    )
    total = [_marked("Total", totals.total), *[""] * (len(titles) - 1)]
    total += [write(totals.total) for _, write in columns]
    return markup.table([*titles, *(heading for heading, _ in columns)], groups, len(titles), total)


def _labels(values: Key, each: Sum) -> list[str]:
    return [_marked(name(values[0]), each), *map(name, values[1:])]


def _marked(label: str, each: Sum) -> str:
    return f"{label}&nbsp;{PARTIAL}" if each.partial else label


def _amounts(totals: PeriodTotals, exact: bool) -> dict[str, Column]:
    """Lists the columns that some row has. If `exact`, even a small row has the digits to be redone."""
    everything = list(totals.by(FACTOR_COLUMNS).values())

    def column(heading: str, unit: str, field: str, scale: float = 1, least: int = 0) -> Column:
        largest = sum(abs(getattr(each, field) or 0) for each in everything) * scale
        decimals = max(least, 2 * exact, markup.decimals_for(largest, 3 if least else 5))

        def write(of: Sum) -> str:
            value = getattr(of, field) and getattr(of, field) * scale
            about = ESTIMATED if field == "embodied_grams" and of.estimates_embodied else ""
            return about + number(value, max(decimals, markup.decimals_for(value or 0, 4) if exact else 0))

        return _heading(heading, unit), write

    columns = {
        "it": column("IT", "kWh", "kwh"),
        "facility": column("Facility", "kWh", "facility_kwh"),
        "location": column("Location-based", "kg CO₂e", "grams", 1e-3),
    }
    if totals.total.market_grams is not None:
        columns["market"] = column("Market-based", "kg CO₂e", "market_grams", 1e-3)
    if totals.total.embodied_grams is not None:
        columns["embodied"] = column("Embodied", "kg CO₂e", "embodied_grams", 1e-3)
    if any(each.cost is not None for each in everything):
        columns["cost"] = column("Cost", totals.report["currency"] or "", "cost", least=2)
    return columns


def _rates(totals: PeriodTotals) -> dict[str, Column]:
    """Lists what multiplies the energy, each under the name of the amount that it gives."""

    def rate(field: str, per: str, decimals: int) -> Callable[[Sum], str]:
        return lambda of: number(getattr(of, field) and getattr(of, field) / getattr(of, per), decimals)

    rates = {
        "facility": ("PUE", rate("facility_kwh", "kwh", 3)),
        "location": (_heading("Intensity", "g/kWh"), rate("grams", "facility_kwh", 2)),
        "market": (_heading("Market intensity", "g/kWh"), rate("market_grams", "facility_kwh", 2)),
        "cost": (
            _heading("Price", f"{totals.report['currency'] or ''}/kWh"),
            rate("cost", "facility_kwh", 5),
        ),
    }
    amounts = _amounts(totals, exact=False)
    return {key: column for key, column in rates.items() if key in amounts}


def _heading(title: str, unit: str) -> str:
    return f"{title}<small>{text(unit)}</small>"
