"""What a Dataflow job is called in the metrics, and whose it is."""

import re

from wattledger.config import Config
from wattledger.dataflow.usage import DataflowJob
from wattledger.records import UNKNOWN, JobName
from wattledger.relabel import Relabeller


class Names:
    def __init__(self, config: Config) -> None:
        self._suffixes = [re.compile(f"(?<=.)(?:{pattern})$") for pattern in config.dataflow.run_suffixes]
        self._teams = config.dataflow.teams
        self._labels = Relabeller(config.jobs)

    def of(self, job: DataflowJob) -> JobName:
        name = job.name
        while (shorter := self._strip(name)) != name:
            name = shorter
        teams = (
            rule.team
            for rule in self._teams
            if re.fullmatch(rule.project, job.project)
            and (re.fullmatch(rule.job_name, name) or re.fullmatch(rule.job_name, job.name))
        )
        return self._labels.apply(JobName("dataflow", job.job_id, name, next(teams, UNKNOWN)))

    def _strip(self, name: str) -> str:
        found = (suffix.search(name) for suffix in self._suffixes)
        return name[: min((match.start() for match in found if match), default=len(name))]
