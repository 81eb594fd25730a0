"""Reading an exporter's /metrics with the reference parser."""

import subprocess

import requests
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
        return {
            (s.name, *sorted(s.labels.items())): s.value for s in self.samples if s.name.endswith("_total")
        }

    def lint(self):
        check = [need("promtool"), "check", "metrics"]
        result = subprocess.run(check, input=self.text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def scrape(url):
    reply = requests.get(f"{url}/metrics", timeout=30)
    reply.raise_for_status()
    return Scrape(reply.text)
