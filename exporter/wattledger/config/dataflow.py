"""The `dataflow` section."""

from typing import Annotated, Literal

from msgspec import Meta

from wattledger.config.section import Section, checked_pattern

Model = Literal["boavizta", "ccf"]
PROJECT_PATTERN = r"^[a-z0-9][a-z0-9.:-]{0,99}\Z"

RUN_SUFFIXES = (
    r"-\d{10}-\d{6}(-[a-z0-9]{8})?",  # Beam's Python SDK
    r"-\d{10}-[0-9a-f]{1,8}",  # Beam's Java SDK
    r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",  # a UUID
    r"-20\d\d-?[01]\d-?[0-3]\d([-t]?\d\d-?\d\d(-?\d\d)?(-?\d{3,6})?z?)?",  # a date, perhaps with a time
    r"-1\d{9}(\d{3})?",  # Unix time
    r"-[0-9a-f]{8}",  # Airflow
)


class TeamRule(Section, frozen=True):
    team: Annotated[str, Meta(min_length=1)]
    project: str = ".*"
    job_name: str = ".*"

    def __post_init__(self) -> None:
        checked_pattern("project", self.project)
        checked_pattern("job_name", self.job_name)


class DataflowConfig(Section, frozen=True):
    projects: tuple[Annotated[str, Meta(pattern=PROJECT_PATTERN)], ...] = ()
    model: Model = "boavizta"
    pue: Annotated[float, Meta(ge=1, le=5)] | None = None
    teams: tuple[TeamRule, ...] = ()
    run_suffixes: tuple[str, ...] = RUN_SUFFIXES
    poll_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 300
    delay_seconds: Annotated[int, Meta(ge=0, le=86_400)] = 480
    lookback_hours: Annotated[float, Meta(ge=0, le=1000)] = 24
    endpoint: Annotated[str, Meta(pattern=r"^([\w.-]+|\[[0-9a-f:]+\]):\d{1,5}\Z")] | None = None

    def __post_init__(self) -> None:
        for suffix in self.run_suffixes:
            checked_pattern("run_suffixes", f"(?:{suffix})")  # as it is used: flags may not lead it
