"""The labels by which a report is divided and filtered."""

from collections.abc import Iterable, Sequence

from wattledger.records import JOB_COLUMNS

FILTER_LABELS = ("department", "team", "user", "job_name", "cluster", "scheduler")
CALENDAR_LABELS = {"month": "%Y-%m", "week": "%G-W%V", "day": "%Y-%m-%d"}
"""Each with the form of its values, which sort by time."""
FACTOR_COLUMNS = ("zone", "pue", "intensity_source", "price_source")
BUNDLED_SOURCES = {
    "yearly": "the zone's yearly average (lifecycle)",
    "guess": "the world's average (lifecycle)",
}
"""The `intensity_source` of the figures from the bundled tables, by their origin."""
_SEVERAL = {"job": JOB_COLUMNS, "factors": FACTOR_COLUMNS}
GROUPINGS = (*FILTER_LABELS[:4], "job", *FILTER_LABELS[4:], "node", *CALENDAR_LABELS, "factors")
WASTE_GROUPINGS = GROUPINGS[: GROUPINGS.index("node")]
WASTE_KINDS = (
    "unused_gpus",
    "barely_used_gpus",
    "idle_cpus",
    "empty_nodes",
    "failed",
    "timed_out",
    "preempted",
)


def read_groupings(values: Iterable[str], known: Sequence[str] = GROUPINGS) -> list[str]:
    """Reads `--by`, whose values may each list several. Raises ValueError."""
    words = [word.strip().lower().replace("-", "_") for value in values for word in value.split(",")]
    if unknown := [word for word in words if word not in known]:
        raise ValueError(f"{unknown[0][:80]!r} is not one of {', '.join(known)}.")
    return words


def columns_of(groupings: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(label for word in groupings for label in _SEVERAL.get(word, [word])))
