"""Turns what schedulers and users call a job into label values."""

import hashlib
import re
import zlib
from string import Template

from msgspec.structs import asdict

from wattledger.config.jobs import JobsConfig
from wattledger.records import IDLE, OTHER, SYSTEM, UNKNOWN, UNNAMED, UNPLACED, JobName

MAX_LENGTH = 200
# Dashboards, rules and reports know these names as our own, so no user may take one.
_OUR_NAMES = frozenset({IDLE, SYSTEM, UNPLACED, UNNAMED, OTHER, "_dropped"})
# How systemd and our process rules name what belongs to one uid.
_UID = re.compile(r"(?<![^/])(user-|user@|user-runtime-dir@)\d+(?=(\.slice|\.service)?$)")
_NAMED_IN_THEIR_IDS = ("kubernetes", "guest", "systemd")
_SURROGATES = re.compile("[\ud800-\udfff]")
# Control characters, line separators, and the marks that reverse the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def clean(text: str) -> str:
    """Makes one line of valid text. A name that is cut ends in a checksum, so long names stay apart."""
    text = _UNPRINTABLE.sub(" ", _SURROGATES.sub("\ufffd", text)).strip()
    if len(text) > MAX_LENGTH:
        return f"{text[: MAX_LENGTH - 9]}…{zlib.crc32(text.encode()):08x}"
    return text


def _without_name(job_id: str) -> str:
    """Keeps the node or namespace. The rest, such as jupyter-alice.service, becomes a digest."""
    place, slash, rest = job_id.partition("/")
    return f"{place}/{hashlib.blake2s(rest.encode(), digest_size=8).hexdigest()}" if slash else job_id


class Relabeller:
    def __init__(self, config: JobsConfig) -> None:
        self._dropped = config.drop_labels
        self._rules = [
            (
                {label: re.compile(pattern) for label, pattern in rule.match.given().items()},
                {label: Template(value) for label, value in rule.set.given().items()},
            )
            for rule in config.relabel
        ]

    def apply(self, name: JobName, unnamed: bool = False) -> JobName:
        """An `unnamed` job's team is not known, so only a rule that does not depend on it can give it one."""
        labels = {label: clean(value) or UNKNOWN for label, value in asdict(name).items()}
        if not clean(name.job_name):
            labels["job_name"] = labels["job_id"]
        for patterns, templates in self._rules:
            if unnamed and (
                "team" in patterns or any("team" in t.get_identifiers() for t in templates.values())
            ):
                continue
            matches = [pattern.fullmatch(labels[label]) for label, pattern in patterns.items()]
            if all(matches):
                values = labels | {k: v for match in matches if match for k, v in match.groupdict("").items()}
                labels |= {
                    label: clean(new.substitute(values)) or UNKNOWN for label, new in templates.items()
                }
                unnamed = unnamed and "team" not in templates
        for label in ("job_name", "team", "user"):
            if labels[label] in _OUR_NAMES:
                labels[label] += "_"
        if unnamed:
            labels["team"] = UNNAMED
        if "user" in self._dropped and name.scheduler in ("systemd", "process"):
            labels |= {label: _UID.sub(rf"\1{UNKNOWN}", value) for label, value in labels.items()}
        if {"user", "job_name"} <= set(self._dropped) and name.scheduler in _NAMED_IN_THEIR_IDS:
            labels["job_id"] = _without_name(labels["job_id"])
        for label in self._dropped:
            labels[label] = UNKNOWN
        return JobName(**labels)
