"""Docker and Podman. Names come from their files, since access to their sockets amounts to root."""

import os
import pwd
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wattledger.jobs import procfs
from wattledger.jobs.job import LookupResult, TrackedJob
from wattledger.jobs.scheduler import Scheduler
from wattledger.records import Health, JobName

_CONTAINER = re.compile(r"/(?:docker[-/]|libpod-(?:payload-)?)(?P<id>[0-9a-f]{64})(?:\.scope)?$")
_USER = re.compile(r"/user\.slice/user-(\d{1,10})\.slice/")
MAX_FILE_BYTES = 16 << 20
T = TypeVar("T")


class _DockerConfig(msgspec.Struct, rename="pascal"):
    name: str


class _PodmanContainer(msgspec.Struct):
    id: str
    names: list[str] = []


def _load(path: Path, schema: type[T], owner: int | None) -> T:
    """Decode an engine's JSON file. A rootless user's may be a pipe or a link, which is refused."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or owner not in (None, status.st_uid):
            raise ValueError(f"{path} is not a plain file of its user")
        return msgspec.json.decode(file.read(min(status.st_size, MAX_FILE_BYTES)), type=schema)


def _docker_name(directory: Path, container: str, owner: int | None) -> str:
    config = _load(directory / "containers" / container / "config.v2.json", _DockerConfig, owner)
    return config.name.lstrip("/")


def _podman_name(directory: Path, container: str, owner: int | None) -> str:
    for driver in os.listdir(directory):
        if not driver.endswith("-containers"):
            continue
        # Containers run with --rm are in volatile-containers.json.
        for path in (directory / driver).glob("*containers.json"):
            for entry in _load(path, list[_PodmanContainer], owner):
                if entry.id == container and entry.names:
                    return entry.names[0]
    raise ValueError(f"{directory} does not list container {container[:12]}")


class Containers(Scheduler):
    source = "container"
    jobs_are_containers = True
    _fault = ""

    def match(self, path: str, inode: int, outer: TrackedJob | None) -> TrackedJob | None:
        found = _CONTAINER.search(path)
        if not found or (outer and outer.source != "systemd"):
            return None
        short = found["id"][:12]
        name = JobName(self.source, f"{self.context.node_name}/{short}", short)
        return TrackedJob(self.source, self.key(inode), name, found["id"])

    def look_up(self, job: TrackedJob) -> Iterator[LookupResult]:
        config, is_podman = self.context.config.containers, "libpod-" in job.path
        owner = int(found[1]) if (found := _USER.search(job.path)) else None
        name, fault = replace(job.name, user=procfs.user_name(owner)), ""
        yield LookupResult(name, named=False)
        try:
            directory = Path(config.podman_dir if is_podman else config.docker_dir)
            if owner:
                share = Path(pwd.getpwuid(owner).pw_dir, ".local/share")
                directory = share / ("containers/storage" if is_podman else "docker")
            read_name = _podman_name if is_podman else _docker_name
            name = replace(name, job_name=read_name(directory, job.native_id, owner))
        except (OSError, ValueError, KeyError, RecursionError, msgspec.DecodeError) as error:
            fault = str(error)
        # A user's own files say nothing about the node's health, and nor does a container that is gone.
        if not owner and (not fault or os.path.isdir(self.context.hierarchy.root + job.path)):
            self._fault = fault
        yield LookupResult(name)

    def health(self) -> Health:
        if self._fault:
            return Health(
                self.source,
                "down",
                f"containers are shown by id, since their names cannot be read: {self._fault}",
                "let wattledger read the engine's data directory (as root, or with CAP_DAC_READ_SEARCH); "
                "if that has been moved, set jobs.containers.docker_dir or podman_dir",
            )
        if self.seen:
            return Health(self.source, "up", "Docker and Podman containers")
        return Health(self.source, "absent", "no Docker or Podman containers")
