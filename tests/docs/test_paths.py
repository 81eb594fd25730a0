"""Follows the four readers' pages: runs each `console` block, and compares its output with the page's."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import requests
import yaml

from tests.docs.manual import PAGES, blocks, session
from tests.support.programs import ROOT, wait_for
from tests.support.stack import up


class Terminal:
    """A shell in what looks like a clone after `make demo` or `pip install`."""

    def __init__(self, folder):
        self.folder, self._settings = folder, ["set -eo pipefail"]
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / ".venv").symlink_to(sys.prefix)

    def run(self, command):
        done = subprocess.run(
            ["bash", "-c", "\n".join([*self._settings, command])],
            cwd=self.folder,
            env=os.environ | {"COLUMNS": "110"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        # `doctor` fails if a source of this machine is down.
        assert done.returncode == 0 or command.startswith("wattledger doctor"), f"{command}\n{done.stdout}"
        if command.startswith((". ", "export ")):
            self._settings.append(command)
        return done.stdout

    def follow(self, page, keep):
        """`keep` gives the part of a shown line that the output must have, in the page's order."""
        steps = [step for block in blocks(page, "console") for step in session(block)]
        assert any(shown for _, shown in steps)
        for command, shown in steps:
            output = self.run(command)
            rest = tidy(output)
            for expected in filter(None, (keep(tidy(line.removesuffix("..."))) for line in shown)):
                _, found, rest = rest.partition(expected)
                assert found, f"{expected!r} is not in\n{output}"


def tidy(line):
    """Columns and rules are as wide as their contents and the terminal."""
    return " ".join(line.replace("─", "").split())


def whole(line):
    return line


def labels(line):
    """Measured figures differ each time, so a line that has any keeps only its first word."""
    if line.startswith("modelled"):  # Another machine may have a meter.
        return ""
    return re.match(r"[^\W\d]*", line)[0] if re.search(r"\d", line) else line


@contextlib.contextmanager
def make_demo(page, terminal):
    """What the page's `make demo` runs, once it has booked jobs, as it has by the time a reader goes on."""
    [arguments] = re.findall(r'^make demo(?: ARGS="(.*)")?$', PAGES[page], re.MULTILINE)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("WATTLEDGER_CONFIG_FILE")  # or the demo would not take its own
        with up(terminal.folder, "--state-dir=.state", "--demo", *shlex.split(arguments)) as (_, urls):
            patch.undo()
            jobs = f"{urls['Collector']}/api/v1/jobs?period=1h&scheduler=slurm"
            wait_for(lambda: len(requests.get(jobs, timeout=60).json().get("rows", ())) > 3, 120, 1)
            yield


@pytest.mark.slow
def test_a_cluster_admins_path(tmp_path):
    page, terminal = "docs/for-admins.md", Terminal(tmp_path)
    with make_demo(page, terminal):
        terminal.follow(page, labels)

        def kinds_of_waste():
            return {row["kind"] for row in json.loads(terminal.run("wattledger waste --format json"))["rows"]}

        wait_for(lambda: kinds_of_waste() == {"unused_gpus", "barely_used_gpus", "idle_cpus"}, 120, 1)


@pytest.mark.slow
def test_a_researchers_path(tmp_path):
    Terminal(tmp_path).follow("docs/for-researchers.md", labels)
    card, _ = (tmp_path / "card.md").read_text().split("\n---\n")
    assert yaml.safe_load(card)["co2_eq_emissions"]["emissions"] > 0


def test_a_data_engineers_path(tmp_path):
    Terminal(tmp_path).follow("docs/for-data-engineers.md", whole)


@pytest.mark.slow
def test_a_sustainability_officers_path(tmp_path):
    page, terminal = "docs/for-sustainability.md", Terminal(tmp_path)
    with make_demo(page, terminal):
        terminal.follow(page, whole)
    statement = (tmp_path / "2026-Q1.html").read_text()
    assert "859" in statement
    assert "100% modelled, 100% imported" in statement
    assert "Electricity Maps, average of 2025" in statement
    assert len((tmp_path / "2026-Q1.csv").read_text().splitlines()) == 1 + 2 * 3
