"""Puts the statement together, and says what its figures are."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from zoneinfo import ZoneInfo

from wattledger import units
from wattledger.ranges import moment_text
from wattledger.records import UNKNOWN, UNNAMED, UNPLACED
from wattledger.report.statement import markup, tables
from wattledger.report.statement.chart import chart
from wattledger.report.statement.markup import name, paragraph, section, share, text
from wattledger.report.statement.totals import Document, PeriodTotals
from wattledger.report.terminal import minute
from wattledger.serve import page
from wattledger.serve.document import document
from wattledger.tables import printable

Filters = Mapping[str, Sequence[str]]

_UNSETTLED_SECONDS = 120
"""It takes about this long for energy to reach the ledger."""
_WARNINGS = ("Partial:", "No collector", "Only ")
"""How the notes begin that a reader must see before any figure."""
_RESTATED = {
    "grid_zone": "zone",
    "pue": "PUE",
    "intensity_source": "intensity",
    "market_grams_per_kwh": "market intensity",
    "price_source": "price",
}
_BASES = ("lifecycle", "direct", "unstated")


def statement(totals: PeriodTotals, filters: Filters, now: float) -> str:
    report = totals.report
    notes = [note for note in report["notes"] if not note.startswith((*_WARNINGS, "Restated:"))]
    has_figures = bool(totals.total.kwh)
    parts: list[str] = [*map(page.notice, map(printable, _warnings(report, now)))]
    if has_figures:
        parts += [page.tiles(*_headline(totals)), _facts(totals, filters, now), chart(totals)]
        first, *others = tables.summary(totals)
        parts += [first, _key(totals), *others, tables.factors(totals)]
    else:
        nothing = "The ledger has no figures" if report["total"]["kwh"] is None else "Nothing was booked"
        parts += [paragraph(f"<b>{nothing} for this period.</b>"), _facts(totals, filters, now)]
    parts += [_restatements(report["restatements"])] * bool(report["restatements"])
    parts += [section("Notes", *(paragraph(text(note)) for note in notes))] * bool(notes)
    if has_figures:
        parts += [_method(totals), _commands(totals, filters), *tables.details(totals)]
    style = files(__package__).joinpath("statement.css").read_text()
    period = f"{minute(report['from'])} to {minute(report['to'])} {report['timezone']}"
    return document("Energy and carbon statement", period, style, *parts)


def _warnings(report: Document, now: float) -> Iterator[str]:
    yield from (note for note in report["notes"] if note.startswith(_WARNINGS))
    if datetime.fromisoformat(report["to"]).timestamp() > now - _UNSETTLED_SECONDS:
        yield "To date: this statement runs up to the moment when it was made, and is not of a closed period."
    if report["restatements"]:
        yield "Restated: factors of this period were corrected afterwards. See Restatements for what and why."


def _shows_all(report: Document) -> bool:
    return bool(report["shows"] == "all")


def _headline(totals: PeriodTotals) -> Iterator[tuple[str, str, str]]:
    total = totals.total
    yield "Facility energy", units.kwh(total.facility_kwh), f"{units.kwh(total.kwh)} IT energy × PUE"
    if total.cost is not None:
        yield (
            "Cost",
            units.money(total.cost, printable(totals.report["currency"] or "")),
            "of facility energy",
        )
    else:
        yield "Cost", "unknown", "some energy has no price, or the currencies differ"
    weaker = (share(kwh / total.kwh) for kwh in (total.modelled_kwh, total.imported_kwh))
    yield "Measured energy", share(total.measured_share), "{} modelled, {} imported".format(*weaker)
    yield "Location-based carbon", f"{units.grams(total.grams)} CO₂e", "at the grid's average intensity"
    if total.market_grams is not None:
        yield "Market-based carbon", f"{units.grams(total.market_grams)} CO₂e", "the same energy, by contract"
    else:
        yield "Market-based carbon", "not stated", "no contract is on record"
    if total.embodied_grams is not None:
        about, note = (tables.ESTIMATED, ", with estimates") if total.estimates_embodied else ("", "")
        yield (
            "Embodied carbon",
            f"{about}{units.grams(total.embodied_grams)} CO₂e",
            f"making the hardware{note}",
        )
    else:
        yield "Embodied carbon", "not stated", "none is on record"


def _facts(totals: PeriodTotals, filters: Filters, now: float) -> str:
    report = totals.report
    chosen = "; ".join(
        f"{label.replace('_', ' ')} {' or '.join(map(name, values))}" for label, values in filters.items()
    )
    whole = (
        "All that the ledger holds for the period" if _shows_all(report) else "Not the whole site: see above"
    )
    spread = f"is spread over each cluster's jobs, by their IT kWh in each {totals.dates[-1]}"
    facts = {
        "Covers": f"Only {chosen}" if chosen else whole,
        "Overhead": f"Unreserved idle and system energy {spread if report['spread'] else 'is not spread'}",
        "Gaps": "Some energy is missing: see above" if report["partial"] else "None known",
        "Unplaced": f"{share(report['unplaced_share'] or 0)} of the energy has no known job or team",
        "Restatements": f"{len(report['restatements'])} in force"
        if report["restatements"]
        else "None in force",
        "Made": f"{moment_text(now, ZoneInfo(report['timezone']))} by wattledger {version('wattledger')}",
    }
    if not totals.total.kwh:
        del facts["Unplaced"]
    return markup.terms(facts.items())


def _key(totals: PeriodTotals) -> str:
    """Explains the marks and the names that the tables have."""
    shown = {value for label in ("department", "team", "user") for value in totals.values(label)}
    overhead = "" if totals.report["spread"] else ", idle and system energy included"
    entries = [
        (totals.total.partial, tables.PARTIAL, "Some of this row's energy is missing."),
        (totals.total.estimates_embodied, tables.ESTIMATED, "Estimated, wholly or in part."),
        (totals.total.cost is None and totals.report["currency"], "?", "Unknown."),
        (UNKNOWN in shown, UNKNOWN, f"What has no {' or '.join(totals.owner_words)}{overhead}."),
        (UNPLACED in shown, UNPLACED, "Work that could not be placed in a job."),
        (UNNAMED in shown, UNNAMED, "Jobs whose scheduler never named their team."),
    ]
    said = [f"<b>{mark}</b>&nbsp;{meaning}" for is_used, mark, meaning in entries if is_used]
    said += ["The three kinds of carbon must not be added. Figures are rounded one by one."]
    return f'<small class="key">{" ".join(said)}</small>'


def _restatements(restatements: Sequence[Document]) -> str:
    rows = (
        [
            str(each["id"]),
            f"<time>{minute(each['from'])}</time> to <time>{minute(each['to'])}</time>",
            "all" if each["cluster"] is None else name(each["cluster"]),
            "<br>".join(
                f"{word} {name(each[key])}" for key, word in _RESTATED.items() if each[key] is not None
            ),
            f"{name(each['made_by'])}<br><time>{minute(each['made_time'])}</time>",
            name(each["reason"]),
        ]
        for each in restatements
    )
    header = ["No.", "Period", "Cluster", "Set to", "By whom, and when", "Why"]
    note = "<small>All figures here are as restated. A restatement never changes IT energy.</small>"
    return section("Restatements", markup.table(header, [("", rows)], len(header)), note, css="restated")


def _method(totals: PeriodTotals) -> str:
    by_basis = dict.fromkeys(_BASES, 0.0)
    for (source,), each in totals.by(["intensity_source"]).items():
        by_basis[next((basis for basis in _BASES if source.endswith(f"({basis})")), "unstated")] += each.grams
    bases = [f"{share(grams / totals.total.grams)} {basis}" for basis, grams in by_basis.items() if grams]
    basis = f"By the basis of its intensities, it is {', '.join(bases)}. " if bases else ""
    meanings = {
        "IT energy": "That of the GPUs, the CPUs and, where it is counted, the memory of each node that"
        " runs an exporter. Fans, power supplies, disks and network cards are in it only where a server has a"
        " power meter, or the site has set an overhead. Storage systems and switches are left out.",
        "Measured": "The part that came from the hardware's own meters. The rest is modelled, as for cloud"
        " machines and Dataflow, or imported from Slurm's accounting, or both. A model can be wrong by a"
        " factor of two. No figure has been checked against a meter at the wall.",
        "Facility energy": "IT energy × PUE, which stands for cooling and the building. The PUE is"
        " configured, not measured.",
        "Cost": "Facility energy × the price at the time. It has no standing or demand charges, and is no"
        " invoice.",
        "Location-based": "Facility energy × the grid's average intensity, which contracts and offsets do not"
        f" lower. {basis}Under the GHG Protocol, scope 2 counts generation only, which is the direct basis. A"
        " lifecycle intensity adds upstream emissions, such as those of producing fuel, which are scope 3.",
        "Market-based": "The same energy at the intensity of its contract: another view of it, not an"
        " addition. Energy with no contract counts at the grid's intensity, not at a residual mix.",
        "Embodied": "The hardware's total × time reserved ÷ its life × the part reserved, as in the Software"
        " Carbon Intensity specification. It is in neither of the figures above, and is not scope 2.",
    }
    return section("What the figures are", markup.terms(meanings.items()), css="method")


def _commands(totals: PeriodTotals, filters: Filters) -> str:
    report, by = totals.report, ",".join([*totals.owner_words, *totals.dates])
    # Without factors, a user who is no admin would also get their teammates' jobs.
    by += "" if _shows_all(report) else ",factors"
    words = ["wattledger", "report", f"--from={report['from']}", f"--to={report['to']}"]
    words += [f"--{label.replace('_', '-')}={_quoted(each)}" for label in filters for each in filters[label]]
    words += ["--spread"] * report["spread"] + [f"--by={by}", "--format=csv"]
    return section(
        "The same rows as CSV",
        f'<pre class="card">{" ".join(f"<span>{text(word)}</span>" for word in words)}</pre>',
        "<small>Run it with the same config and collector. For the workings, add <code>--by=factors</code>."
        " Late readings, a later restatement or a change of departments would change the rows.</small>",
        css="command",
    )


def _quoted(value: str) -> str:
    """Quotes a value for a shell. Control characters, which the page cannot show, become escapes."""
    if printable(value) == value:
        return shlex.quote(value)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in value.encode()) + "'"
