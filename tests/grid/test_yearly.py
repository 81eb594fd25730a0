import pytest

from wattledger.config import Config
from wattledger.config.grid import GridConfig
from wattledger.errors import UserError
from wattledger.grid import tariff
from wattledger.grid.yearly import regions, zones
from wattledger.records import Tariff


def site(pue=None, **grid):
    return tariff(Config(pue=pue, grid=GridConfig(**grid)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, Tariff("world", 473, "guess", 1)),
        ({"zone": "World"}, Tariff("world", 473, "yearly", 1)),
        ({"zone": "de", "pue": 1.4}, Tariff("DE", 342, "yearly", 1.4)),
        ({"zone": "UK"}, Tariff("GB", 176, "yearly", 1)),
        ({"zone": "NA"}, Tariff("NA", 93, "yearly", 1)),
        ({"zone": "RU"}, Tariff("RU", 450, "yearly", 1)),
        ({"zone": "FR", "intensity": 0}, Tariff("FR", 0, "fixed", 1)),
        ({"cloud_region": "gcp/asia-southeast1"}, Tariff("SG", 483, "yearly", 1.13)),
        ({"cloud_region": "GCP/europe-west1-b", "pue": 1.2}, Tariff("BE", 180, "yearly", 1.2)),
        ({"cloud_region": "aws/us-west-2a"}, Tariff("US-NW-BPAT", 129, "yearly", 1.135)),
        ({"cloud_region": "azure/West Europe"}, Tariff("NL", 253, "yearly", 1.185)),
        ({"cloud_region": "gcp/us-central1", "zone": "US"}, Tariff("US", 414, "yearly", 1.11)),
    ],
)
def test_the_tariff_follows_the_config(settings, expected):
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
