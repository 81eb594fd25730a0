"""Boavizta's power profile of a cloud instance, from its published formulas as of boaviztapi 2.5.0."""

from math import log
from typing import NamedTuple

OTHER_PARTS = 0.33
"""Board, fans and power supplies, as a share of CPU and memory."""


class Curve(NamedTuple):
    """One socket draws a ln(b (load + c)) + d watts, with the load in percent."""

    a: float
    b: float
    c: float
    d: float


XEON_PLATINUM = Curve(171.1813, 0.0354, 36.8953, -10.1336)
"""Also the curve for any CPU whose TDP is not known."""
XEON_GOLD = Curve(35.5688, 0.2438, 9.6694, -0.6087)


def curve_for_tdp(tdp_watts: float) -> Curve:
    """Returns the least-squares fit to 12, 32, 75 and 102 % of TDP at 0, 10, 50 and 100 % load."""
    return Curve(0.50848 * tdp_watts, 1, 20.4511, -1.41535 * tdp_watts)


def instance_watts(
    curve: Curve, sockets: float, memory_gb: float, dimm_gb: float, utilisation: float
) -> float:
    """Models a VM's power. `sockets` is its vCPUs over a socket's threads, and `utilisation` is up to 1."""
    a, b, c, d = curve
    cpu = sockets * (a * log(b * (100 * utilisation + c)) + d)
    memory = memory_gb / dimm_gb * (3 + 0.055 * dimm_gb) * (0.7 + 0.3 * utilisation)
    return (cpu + memory) * (1 + OTHER_PARTS)
