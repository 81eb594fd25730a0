import pytest

from wattledger.config import Config
from wattledger.config.grid import GridConfig
from wattledger.errors import UserError
from wattledger.grid import site_factor
from wattledger.grid.yearly import regions, zones
from wattledger.records import EmissionFactor


def site(pue=None, **grid):
    return site_factor(Config(pue=pue, grid=GridConfig(**grid)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, EmissionFactor("world", 473, "guess", 1)),
        ({"zone": "World"}, EmissionFactor("world", 473, "yearly", 1)),
        ({"zone": "de", "pue": 1.4}, EmissionFactor("DE", 342, "yearly", 1.4)),
        ({"zone": "UK"}, EmissionFactor("GB", 176, "yearly", 1)),
        ({"zone": "NA"}, EmissionFactor("NA", 93, "yearly", 1)),
        ({"zone": "RU"}, EmissionFactor("RU", 450, "yearly", 1)),
        ({"zone": "FR", "intensity": 0}, EmissionFactor("FR", 0, "fixed", 1)),
        ({"cloud_region": "gcp/asia-southeast1"}, EmissionFactor("SG", 483, "yearly", 1.13)),
        ({"cloud_region": "GCP/europe-west1-b", "pue": 1.2}, EmissionFactor("BE", 180, "yearly", 1.2)),
        ({"cloud_region": "aws/us-west-2a"}, EmissionFactor("US-NW-BPAT", 129, "yearly", 1.135)),
        ({"cloud_region": "azure/West Europe"}, EmissionFactor("NL", 253, "yearly", 1.185)),
        ({"cloud_region": "gcp/us-central1", "zone": "US"}, EmissionFactor("US", 414, "yearly", 1.11)),
    ],
)
def test_the_factor_follows_the_config(settings, expected):
    assert site(**settings) == expected


@pytest.mark.parametrize(
    ("settings", "suggestion"),
    [
        ({"zone": "Germany"}, r"mean DE \(Germany\)"),
        ({"zone": "DEU"}, "mean DE "),
        ({"zone": "california"}, "US-CAL-CISO"),
        ({"zone": "US-CAL-CAISO"}, "mean US-CAL-CISO"),
        ({"zone": "?" * 100_000}, "such as DE"),
        ({"cloud_region": "europe-west1"}, "mean gcp/europe-west1,"),
        ({"cloud_region": "aws/us-east1"}, "aws/us-east-1"),
    ],
)
def test_an_unknown_place_is_refused_with_near_matches(settings, suggestion):
    with pytest.raises(UserError, match=suggestion):
        site(**settings)


def test_the_tables_are_whole_and_agree():
    known = zones()
    assert sum(len(code) == 2 for code in known) > 210
    assert all(0 < zone.grams_per_kwh < 1300 for zone in known.values())
    assert {region.zone for region in regions().values()} <= known.keys()
