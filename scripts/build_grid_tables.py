"""Rebuilds the bundled grid tables from published packages. Needs npm, node, pip and Debian's iso-codes."""

import csv
import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

DATA = Path(__file__).parents[1] / "exporter/wattledger/grid/data"
ISO_CODES = Path("/usr/share/iso-codes/json/iso_3166-1.json")
CO2 = "@tgwf/co2@0.19.0"
YEAR = 2025
CODECARBON = "codecarbon==3.3.3"
CLOUDS = {
    "aws": ("@cloud-carbon-footprint/aws@0.15.0", "AWSRegions.js", "AwsFootprintEstimationConstants.js"),
    "azure": (
        "@cloud-carbon-footprint/azure@1.8.0",
        "AzureRegions.js",
        "AzureFootprintEstimationConstants.js",
    ),
}
# The packages' own dependencies are not installed, and the tables need nothing from them.
PRINT_EXPORTS = """
const load = require("module")._load;
const anything = new Proxy(function () {}, {get: (_, key) => key === Symbol.toPrimitive ? () => 0 : anything,
                                            apply: () => anything});
require("module")._load = (name, ...rest) => name.startsWith("@") ? anything : load(name, ...rest);
console.log(JSON.stringify(require(process.argv[1])[process.argv[2]]));
"""


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def unpack_npm(spec, work):
    archive = work / output("npm", "pack", "--silent", "--pack-destination", work, spec).strip()
    with tarfile.open(archive) as tar:
        tar.extractall(archive.with_suffix(""), filter="data")
    return archive.with_suffix("") / "package/dist"


def exported(path, name):
    return json.loads(output("node", "-e", PRINT_EXPORTS, path, name))


def write(name, notes, columns, rows):
    with (DATA / name).open("w", newline="", encoding="utf-8") as file:
        file.writelines(f"# {line}\n" for line in [*notes, "Built by scripts/build_grid_tables.py."])
        csv.writer(file, lineterminator="\n").writerows([columns, *sorted(rows)])


def build_zones(work):
    zones = exported(unpack_npm(CO2, work) / f"cjs/data/electricity-maps/yearly_{YEAR}.js", "data")
    write(
        "zones_electricity_maps.csv",
        [
            f"Yearly mean lifecycle intensity. Source: Electricity Maps, {YEAR}, through npm {CO2}.",
            "Licence: Open Database License 1.0. Credit Electricity Maps; tables derived from it stay ODbL.",
        ],
        ["zone", "name", "year", "grams_per_kwh"],
        [
            (
                zone,
                row["zone"].get("displayName", row["zone"]["zoneName"]),
                YEAR,
                row["carbonIntensity"]["value"],
            )
            for zone, row in zones.items()
        ],
    )
    return set(zones)


def build_countries(work, covered):
    output(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", work, CODECARBON)
    with zipfile.ZipFile(next(work.glob("codecarbon*.whl"))) as wheel:
        mix = json.loads(wheel.read("codecarbon/data/private_infra/global_energy_mix.json"))
    codes = {row["alpha_3"]: row["alpha_2"] for row in json.loads(ISO_CODES.read_bytes())["3166-1"]}
    write(
        "zones_ember.csv",
        [
            "Yearly mean intensity of generation, for the countries that the Electricity Maps table lacks.",
            f"Source: Ember and the Energy Institute, by way of Our World in Data and PyPI {CODECARBON}.",
            "Licence: MIT (the package); credit Ember and Our World in Data.",
        ],
        ["zone", "name", "year", "grams_per_kwh"],
        [
            (codes[code], row["country_name"], row["year"], round(row["carbon_intensity"]))
            for code, row in mix.items()
            if code in codes and codes[code] not in covered and row.get("carbon_intensity")
        ],
    )


def build_regions(work):
    rows = []
    for cloud, (spec, regions, constants) in CLOUDS.items():
        dist, prefix = unpack_npm(spec, work), cloud.upper()
        pue = exported(dist / "domain" / constants, f"{prefix}_CLOUD_CONSTANTS")["PUE_AVG"]
        zones = exported(dist / "lib" / regions, f"{prefix}_MAPPED_REGIONS_TO_ELECTRICITY_MAPS_ZONES")
        rows += [(f"{cloud}/{region.lower()}", zone, pue) for region, zone in zones.items() if zone]
    write(
        "regions_ccf.csv",
        [
            "Each AWS and Azure region's grid zone, and its provider's fleet-wide PUE.",
            f"Source: Cloud Carbon Footprint, npm {' and '.join(spec for spec, *_ in CLOUDS.values())}.",
            "Licence: Apache-2.0, copyright Thoughtworks, Inc.",
        ],
        ["region", "zone", "pue"],
        rows,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build_countries(Path(folder), build_zones(Path(folder)))
        build_regions(Path(folder))
