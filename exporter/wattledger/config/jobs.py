"""The `jobs` section: how jobs are found and named."""

from string import Template
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import asdict

from wattledger.config.section import Section, checked_pattern

Text = Annotated[str, Meta(min_length=1)]


class NewLabels(Section, frozen=True):
    job_name: Text | None = None
    team: Text | None = None
    user: Text | None = None

    def given(self) -> dict[str, str]:
        return {label: value for label, value in asdict(self).items() if value is not None}


class LabelPatterns(NewLabels, frozen=True):
    scheduler: Text | None = None
    job_id: Text | None = None


class RelabelRule(Section, frozen=True, kw_only=True):
    match: LabelPatterns = LabelPatterns()
    set: NewLabels

    def __post_init__(self) -> None:
        known = list(LabelPatterns.__struct_fields__)
        for label, pattern in self.match.given().items():
            known += checked_pattern(f"match.{label}", pattern).groupindex
        if not self.set.given():
            raise ValueError("`set`: expected at least one of job_name, team and user")
        for label, value in self.set.given().items():
            if not Template(value).is_valid() or set(Template(value).get_identifiers()).difference(known):
                raise ValueError(f"`set.{label}`: `$` must be followed by `$` or one of: {', '.join(known)}")


class ProcessRule(Section, frozen=True):
    command: Text | None = None
    user: Text | None = None
    job_name: Text | None = None
    team: Text | None = None

    def __post_init__(self) -> None:
        if not (self.command or self.user):
            raise ValueError("expected `command`, `user` or both")
        checked_pattern("command", self.command or "")


class SlurmConfig(Section, frozen=True):
    bin_dir: Text | None = None
    gres_file: Text | None = None
    spread_seconds: Annotated[float, Meta(ge=0, le=600)] = 3


class KubernetesConfig(Section, frozen=True):
    team_label: Text | None = None
    user_label: Text | None = None
    api_url: Annotated[str, Meta(pattern="^https?://.")] | None = None
    token_file: Text = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    ca_file: Text = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    pod_resources_socket: Text = "/var/lib/kubelet/pod-resources/kubelet.sock"
    pod_logs_dir: Text = "/var/log/pods"


class ContainersConfig(Section, frozen=True):
    docker_dir: Text = "/var/lib/docker"
    podman_dir: Text = "/var/lib/containers/storage"


class JobsConfig(Section, frozen=True):
    processes: tuple[ProcessRule, ...] = ()
    relabel: tuple[RelabelRule, ...] = ()
    drop_labels: tuple[Literal["job_name", "team", "user"], ...] = ()
    slurm: SlurmConfig = SlurmConfig()
    kubernetes: KubernetesConfig = KubernetesConfig()
    containers: ContainersConfig = ContainersConfig()
