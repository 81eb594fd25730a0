"""What each server publishes about itself."""

import platform
from importlib.metadata import version

from prometheus_client import PROCESS_COLLECTOR

from wattledger.exposition import Family, encode, gauge, labels

BUILD_INFO = gauge("wattledger_build_info", ("version", "python_version"), "1, with the versions that run.")
LOOP_UP = gauge(
    "wattledger_loop_up", (), "0 while the main loop has stopped, so that every other figure is out of date."
)
TICK_DURATION = gauge(
    "wattledger_tick_duration_seconds",
    ("loop",),
    "How long the last tick took: the node's, or that of each of the collector's loops.",
)

_VERSIONS = labels(version=version("wattledger"), python_version=platform.python_version())
_BUILD = Family(BUILD_INFO, [(_VERSIONS, 1)])


def own_metrics(loop_is_up: bool, content_type: str) -> list[bytes]:
    loop = Family(LOOP_UP, [((), int(loop_is_up))])
    return [_BUILD.text(content_type), loop.text(content_type), encode(PROCESS_COLLECTOR, content_type)]
