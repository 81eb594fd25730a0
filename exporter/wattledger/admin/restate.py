"""Turns `wattledger restate`'s flags into a restatement, and shows what it changes."""

import getpass
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from wattledger import tables, units
from wattledger.config import Config
from wattledger.config.grid import IntensityUnit, ProviderConfig
from wattledger.config.price import PriceConfig
from wattledger.errors import UserError
from wattledger.grid.csv_timeline import CsvTimeline
from wattledger.grid.yearly import find_zone
from wattledger.ledger import notes, restating, rows, schema
from wattledger.ledger.database import Database
from wattledger.ledger.fields import Fields
from wattledger.ledger.prices import prices_of
from wattledger.ledger.restating import Effect
from wattledger.ledger.schema import Intensity, Restatement
from wattledger.ledger.slots import SLOT_SECONDS, slot_start
from wattledger.ledger.usage import Use
from wattledger.periods import Period, mean_between
from wattledger.ranges import moment_text
from wattledger.tariff import Tariff

_DRY_RUN = "Nothing was changed. Add --apply to change it."


class Corrections(Struct, kw_only=True):
    """As the flags give them. None leaves a factor as it is."""

    cluster: str | None
    zone: str | None
    pue: float | None
    intensity: float | None
    intensity_file: Path | None
    market_intensity: float | None
    price: str | None
    price_file: Path | None
    currency: str | None
    column: str | None
    unit: str | None


def restate(
    database: Database, config: Config, period: Period, given: Corrections, reason: str, apply: bool
) -> None:
    zone = find_zone(given.zone, "--zone") if given.zone else None
    tariff = _tariff(config, given)
    with database.write() as connection:
        new = Restatement(
            id=rows.next_id(connection, schema.restatements),
            start_time=slot_start(period.start),
            end_time=math.ceil(period.end / SLOT_SECONDS) * SLOT_SECONDS,
            cluster=given.cluster,
            grid_zone=zone.code if zone else None,
            yearly_grams_per_kwh=zone.grams_per_kwh if zone else None,
            pue=given.pue,
            market_grams_per_kwh=given.market_intensity,
            reason=reason,
            made_by=_who(),
            made_time=time.time(),
        )
        starts = restating.slots_of(new)
        intensities = list(_intensities(connection, config, new, given))
        prices = list(prices_of(tariff, new.timeline, starts)) if tariff else []
        lacking = [
            *_lacking(given.intensity_file, len(intensities) / len(starts)),
            *_lacking(
                given.price_file or (config.price and tariff and config.price.file), len(prices) / len(starts)
            ),
        ]
        if intensities:
            new.intensity_source = intensities[0].source
        if tariff:
            new.price_source = (
                f"{' and '.join(sorted({price.source for price in prices}))} {tariff.currency}".strip()
            )
        effect = restating.restate(connection, new, intensities, prices, keep=apply)
    _show(new, effect, config)
    done = (
        f"Restatement {new.id} is in force. To take it back, run `wattledger restate` on this ledger"
        f" with `--undo {new.id} --reason WHY --apply`."
    )
    print(*map(tables.printable, lacking), done if apply else _DRY_RUN, sep="\n")


def undo(database: Database, config: Config, number: int, reason: str, apply: bool) -> None:
    with database.write() as connection:
        undone, effect = restating.undo(connection, number, reason, _who(), time.time(), keep=apply)
    _show(undone, effect, config, "Undoing ")
    print(f"Restatement {number} is undone, and stays on record." if apply else _DRY_RUN)


def show_all(database: Database, config: Config) -> None:
    def when(moment: float | None) -> str:
        return moment_text(moment or 0, ZoneInfo(config.timezone))

    with database.read() as connection:
        found = restating.all_restatements(connection)
    lines = [
        [
            *(str(each.id), when(each.start_time), when(each.end_time), notes.changes(each)),
            f"{when(each.made_time)} by {each.made_by}: {each.reason}",
            f"{when(each.undone_time)} by {each.undone_by}: {each.undo_reason}" if each.undone_by else "",
        ]
        for each in found
    ]
    header = ["No.", "From", "To", "Change", "Made", "Undone"]
    tables.console().print(
        tables.table(header, lines, len(header)) if lines else "Nothing has been restated."
    )


def _who() -> str:
    """Names the person behind `sudo` too, since the ledger's file belongs to a service's user."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    return f"{person} (as {user})" if (person := os.environ.get("SUDO_USER")) else user


def _tariff(config: Config, given: Corrections) -> Tariff | None:
    if given.price == "config":
        if not config.price:
            raise UserError("--price config: the config has no `price`.")
        return Tariff(config.price, config.timezone)
    if given.price is None and not given.price_file:
        return None
    if not (currency := given.currency or (config.price and config.price.currency)):
        raise UserError("Give --currency, or set `price.currency` in the config.")
    if given.price_file:
        price = PriceConfig(None, currency, file=str(given.price_file), column=given.column, unit=given.unit)
    else:
        price = PriceConfig(float(given.price or 0), currency)
    return Tariff(price, config.timezone)


def _intensities(
    connection: Connection, config: Config, new: Restatement, given: Corrections
) -> Iterator[Intensity]:
    starts = restating.slots_of(new)
    if given.intensity is not None:
        yield from (
            Intensity(new.timeline, at, given.intensity, f"fixed {given.intensity:g} (unstated)")
            for at in starts
        )
    elif path := given.intensity_file:
        try:
            unit = msgspec.convert(given.unit, IntensityUnit | None)
        except msgspec.ValidationError:
            raise UserError(f"--unit: expected one of {', '.join(get_args(IntensityUnit))}.") from None
        file = CsvTimeline(
            ProviderConfig("csv", file=str(path), column=given.column, unit=unit), config.timezone
        )
        spans = file.recent(_zone_in(file, connection, new), 0)
        steps = [(span.start, span.end, span.grams_per_kwh) for span in spans]
        for start in starts:
            if (mean := mean_between(steps, start, start + SLOT_SECONDS)) is not None:
                yield Intensity(new.timeline, start, mean, f"file {path.name} ({file.basis})")


def _zone_in(file: CsvTimeline, connection: Connection, new: Restatement) -> str:
    """Picks the zone whose intensities are meant, so that one zone's never price another's energy."""
    zones = {new.grid_zone} if new.grid_zone else restating.zones_in(connection, new)
    if len(zones) > 1:
        raise UserError(f"That period has energy in {' and '.join(sorted(zones))}. Add --cluster or --zone.")
    zone = next(iter(zones), "")
    if zone and not file.covers(zone):
        named = ", ".join(file.zones)
        raise UserError(f"--intensity-file is for {named}, and the energy is in {zone}. Is --zone missing?")
    return zone


def _lacking(file: object, covered: float) -> Iterator[str]:
    if file and not covered:
        raise UserError(f"{file} has no value in that period.")
    if file and covered < 1:
        yield f"{file} lacks {units.percent(1 - covered)} of the period, and changes nothing there."


def _show(restatement: Restatement, effect: Effect, config: Config, verb: str = "") -> None:
    zone = ZoneInfo(config.timezone)
    span = " to ".join(moment_text(moment, zone) for moment in (restatement.start_time, restatement.end_time))
    print(tables.printable(f"{verb}{span} {zone}: {notes.changes(restatement)}"), end="\n\n")
    lines = []
    for key, use in sorted(effect.before.items()):
        before, after = _figures(use), _figures(effect.after[key])
        for title, (old, old_text) in before.items():
            new, new_text = after[title]
            if old is not None or new is not None:
                change = f"{new / old - 1:+.1%}" if old and new is not None else ""
                lines.append([key[0], title, old_text, new_text, "" if old_text == new_text else change])
    tables.console().print(tables.table(["Cluster", "", "Before", "After", "Change"], lines, 2))
    print()


def _figures(use: Use) -> dict[str, tuple[float | None, str]]:
    fields = Fields(use, None)
    row = fields.of(use)
    shown = {
        "Energy": ("kwh", "kwh"),
        "With PUE": ("facility_kwh", "kwh"),
        "Carbon": ("grams", "grams"),
        "Market-based": ("market_grams", "grams"),
        "Cost": ("cost", "cost"),
    }
    return {
        title: (value := row[field], "?" if value is None else units.amount(value, unit, fields.currency))
        for title, (field, unit) in shown.items()
    }
