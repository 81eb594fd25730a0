"""Prometheus' text format and OpenMetrics.

Labels are rendered once and kept as text, which is why prometheus_client is not used: docs/performance.md.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Sample = tuple[str, float | str]
"""Labels as `labels()` gives them, and a value."""


class Metric(Struct, frozen=True):
    """Declare each one at the top level of a module: the metric reference is generated from those."""

    name: str
    kind: Literal["counter", "gauge"]
    label_names: tuple[str, ...]
    help: str


Family = tuple[Metric, Iterable[Sample]]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def labels(**values: str) -> str:
    """An empty value is left out, which is what Prometheus would make of it."""
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in values.items() if value)


def render(families: Iterable[Family], openmetrics: bool) -> bytes:
    lines = []
    for metric, samples in families:
        name = metric.name
        rows = [f"{name}{{{text}}} {value}" if text else f"{name} {value}" for text, value in samples]
        if rows:
            family = name.removesuffix("_total") if openmetrics else name
            lines += [f"# HELP {family} {metric.help}", f"# TYPE {family} {metric.kind}", *rows]
    lines.append("# EOF\n" if openmetrics else "")
    return "\n".join(lines).encode(errors="replace")
