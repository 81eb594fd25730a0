"""Builds the bundled table of CPU TDPs from CodeCarbon's wheel.

pip download --no-deps codecarbon && python -m scripts.build_cpu_table codecarbon-*.whl
"""

import csv
import io
import re
import sys
import zipfile
from pathlib import Path
from statistics import median

from wattledger.meters.cpu import TDP_TABLE, tdp_key


def table(wheel: Path) -> str:
    with zipfile.ZipFile(wheel) as archive:
        text = archive.read("codecarbon/data/hardware/cpu_power.csv").decode()
    watts: dict[str, list[float]] = {}
    for row in csv.DictReader(io.StringIO(text)):
        if re.fullmatch(r"\d+(\.\d+)?", row["TDP"]) and float(row["TDP"]) and (key := tdp_key(row["Name"])):
            watts.setdefault(key, []).append(float(row["TDP"]))
    version = wheel.name.split("-")[1]
    credit = f"# name,watts: CPU TDPs from CodeCarbon {version}, (c) its contributors, MIT licence.\n"
    return credit + "".join(f"{key},{median(watts[key]):g}\n" for key in sorted(watts))


if __name__ == "__main__":
    TDP_TABLE.write_text(table(Path(sys.argv[1])))
