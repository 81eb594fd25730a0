"""Compares the power models with measured servers.

    python -m scripts.check_power_models CURVES.csv

The file has one SPECpower_ssj2008 result a row: hw_year, cpu, chips, threads (of all chips), cpu_tdp_w, and
wall watts as w_0, w_10, w_50 and w_100.
"""

import csv
import re
import sys
from statistics import median, quantiles

from wattledger import vm_model
from wattledger.meters import cpu, model

LOADS = (0, 10, 50, 100)
# The names carry no CPUID, but a digit of the model number gives the generation.
_NAMES = {
    r"(Gold|Platinum) \d1\d\d": "Skylake",
    r"(Gold|Platinum) \d2\d\d": "Cascade Lake",
    r"(Gold|Platinum) \d3\d\d": "Ice Lake",
    r"EPYC 7\w\w2": "EPYC Rome",
    r"EPYC 7\w\w3": "EPYC Milan",
    r"EPYC 7\w\w1": "EPYC Naples",
}


def recent_servers(path: str) -> list[dict[str, str]]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return [
            row | {"generation": generation}
            for row in csv.DictReader(file)
            for pattern, generation in _NAMES.items()
            if re.search(pattern, row["cpu"]) and int(row["hw_year"]) >= 2017
            if int(row["chips"]) <= 2 and row["cpu_tdp_w"]
        ]


def vm_watts(server: dict[str, str], load: float) -> float:
    return vm_model.GENERATIONS[server["generation"]].watts(int(server["threads"]), load)


def package_watts(server: dict[str, str], load: float) -> float:
    return int(server["chips"]) * model.package_watts(float(server["cpu_tdp_w"]), load)


def summary(ratios: list[float]) -> str:
    tenths = quantiles(ratios, n=10)
    error = median(abs(ratio - 1) for ratio in ratios)
    return f"median error {error:5.1%}, ratio {median(ratios):.2f} ({tenths[0]:.2f} to {tenths[-1]:.2f})"


if __name__ == "__main__":
    servers = recent_servers(sys.argv[1])
    print(f"{len(servers)} servers. Ratios are modelled / measured: median (10th to 90th percentile).")
    for title, watts in (("VM model", vm_watts), ("Package model", package_watts)):
        for load in LOADS:
            ratios = [watts(server, load / 100) / float(server[f"w_{load}"]) for server in servers]
            print(f"{title} against the wall, {load:3} % load: {summary(ratios)}")
    guesses = [
        cpu.guessed_tdp_watts(int(server["threads"]) // int(server["chips"])) / float(server["cpu_tdp_w"])
        for server in servers
    ]
    print(f"TDP guessed from threads: {summary(guesses)}")
    print()
