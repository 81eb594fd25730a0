"""Reading an exporter's /metrics with the reference parser."""

import subprocess
from types import SimpleNamespace

import requests
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import need


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def select(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.select(name, **labels))

    def counters(self):
        """Ours alone: the process's own start again at a restart."""
        ours = (s for s in self.samples if s.name.startswith("wattledger_") and s.name.endswith("_total"))
        return {(s.name, *sorted(s.labels.items())): s.value for s in ours}

    def as_the_library_writes_it(self):
        families = SimpleNamespace(collect=lambda: text_string_to_metric_families(self.text))
        return generate_latest(families).decode()

    def lint(self):
        check = [need("promtool"), "check", "metrics"]
        result = subprocess.run(check, input=self.text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def scrape(url):
    reply = requests.get(f"{url}/metrics", timeout=30)
    reply.raise_for_status()
    return Scrape(reply.text)
