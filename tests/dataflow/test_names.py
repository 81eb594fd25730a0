import msgspec
import pytest

from wattledger.config import Config
from wattledger.dataflow.names import Names
from wattledger.dataflow.usage import DataflowJob


def name_of(name, project="alpha", jobs=None, **dataflow):
    config = msgspec.convert({"dataflow": dataflow, "jobs": jobs or {}}, Config)
    return Names(config).of(DataflowJob("id", name, project, "europe-west1"))


@pytest.mark.parametrize(
    ("run", "pipeline"),
    [
        ("beamapp-ada-0405194109-123456-x7k2m9qz", "beamapp-ada"),
        ("wordcount-ada-0405194109-3f9a1c", "wordcount-ada"),
        ("daily-etl-9b1c04de", "daily-etl"),
        ("daily-etl-20260310-9b1c04de", "daily-etl"),
        ("load-2026-03-10t09-30-00z", "load"),
        ("load-20260310-093000", "load"),
        ("load-1773144000", "load"),
        ("load-123e4567-e89b-12d3-a456-426614174000", "load"),
        ("resnet-50", "resnet-50"),
        ("census-2021-v2", "census-2021-v2"),
        ("-9b1c04de", "-9b1c04de"),
    ],
)
def test_runs_of_one_pipeline_share_a_name(run, pipeline):
    assert name_of(run).job_name == pipeline


def test_suffixes_can_be_replaced():
    assert name_of("etl-9b1c04de-run7", run_suffixes=[r"-run\d+"]).job_name == "etl-9b1c04de"


def test_the_first_matching_rule_gives_the_team():
    teams = [
        {"project": "alpha", "job_name": "train", "team": "ml"},
        {"project": "alpha|beta", "team": "data"},
    ]
    jobs = ("train-9b1c04de", "alpha"), ("train", "beta"), ("train", "alphabet")
    assert [name_of(*job, teams=teams).team for job in jobs] == ["ml", "data", "none"]


def test_dropped_labels_are_dropped_here_too():
    assert name_of("secret", jobs={"drop_labels": ["job_name"]}).job_name == "none"
