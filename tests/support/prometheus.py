"""A real Prometheus on a free loopback port."""

import contextlib
import functools
import math
import struct
from pathlib import Path

import requests
import yaml

from tests.support.programs import free_port, need, running, wait_for

_STALE = struct.pack("<Q", 0x7FF0000000000002)


class Prometheus:
    """A client for anything that speaks Prometheus's HTTP API. Times are Unix seconds."""

    def __init__(self, url, process=None):
        self.url = url
        self.process = process
        self._session = requests.Session()
        self._session.trust_env = False

    def _post(self, path, **request):
        reply = self._session.post(f"{self.url}/api/v1/{path}", timeout=300, **request)
        assert reply.ok, reply.text
        return reply

    def query(self, promql, at=None):
        """[(labels, value)]"""
        rows = self._post("query", data={"query": promql, "time": at}).json()["data"]["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]

    def query_range(self, promql, start, end, step):
        """[(labels, [(time, value)])]"""
        form = {"query": promql, "start": start, "end": end, "step": step}
        rows = self._post("query_range", data=form).json()["data"]["result"]
        return [(row["metric"], [(at, float(value)) for at, value in row["values"]]) for row in rows]

    def total(self, promql, at=None):
        """The sum of every series; 0 if there is none."""
        return math.fsum(value for _, value in self.query(promql, at))

    def by(self, label, promql, at=None):
        """{value of `label`: sum}"""
        return {
            labels.get(label, ""): value for labels, value in self.query(f"sum by ({label}) ({promql})", at)
        }

    def rules(self):
        groups = self._session.get(f"{self.url}/api/v1/rules", timeout=60).json()["data"]["groups"]
        return [rule for group in groups for rule in group["rules"]]

    def rule_errors(self):
        return {rule["name"]: rule["lastError"] for rule in self.rules() if rule.get("lastError")}

    def write(self, series):
        """Remote-writes [(labels with __name__, [(time, value)])]. A value of None ends a series."""
        batch = bytearray()
        for labels, samples in series:
            batch += _field(1, _series(labels, samples))
            if len(batch) > 4_000_000:
                self._send(batch)
                batch.clear()
        if batch:
            self._send(batch)

    def _send(self, message):
        # Snappy allows a block that is one uncompressed literal.
        block = _varint(len(message)) + struct.pack("<BI", 63 << 2, len(message) - 1) + message
        headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
        self._post("write", data=block, headers=headers)

    def forget(self, before):
        """Deletes every older sample, as retention does."""
        self._post("admin/tsdb/delete_series", data={"match[]": '{__name__=~".+"}', "end": before - 0.001})

    def roll_back(self, to):
        """Deletes every newer sample, as when a server is restored from a snapshot."""
        self._post("admin/tsdb/delete_series", data={"match[]": '{__name__=~".+"}', "start": to})


def _varint(number):
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _series(labels, samples):
    parts = [_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in sorted(labels.items()) if v]
    return b"".join(parts) + (samples if isinstance(samples, bytes) else encode(samples))


def encode(samples):
    """[(time, value)] as `write` also takes them: quicker where many series have the same samples."""
    return b"".join(
        _sample_head(at) + (_STALE if value is None else struct.pack("<d", value)) for at, value in samples
    )


@functools.lru_cache(100_000)
def _sample_head(at):
    """A sample's bytes up to its value."""
    return _field(2, b"\x10" + _varint(round(at * 1000)) + b"\x09" + bytes(8))[:-8]


def scraping(*urls, rules=(), seconds=1, labels=None):
    """A config that scrapes these exporters, adding `labels`, and loads these rule files or globs."""
    targets = {"targets": [url.removeprefix("http://") for url in urls], "labels": labels or {}}
    return {
        "global": {"scrape_interval": f"{seconds}s", "evaluation_interval": f"{seconds}s"},
        "rule_files": list(map(str, rules)),
        "scrape_configs": [{"job_name": "wattledger", "static_configs": [targets]}],
    }


@contextlib.contextmanager
def prometheus(directory: Path, config=None, *flags, port=None):
    """Runs with its config, log and data under `directory`; the same folder again is a restart."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config or {}))
    address = f"127.0.0.1:{port or free_port()}"
    log = directory / "prometheus.log"
    with running(
        need("prometheus"),
        f"--config.file={directory / 'prometheus.yml'}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={address}",
        "--web.enable-remote-write-receiver",
        "--web.enable-admin-api",
        *flags,
        log=log,
    ) as process:

        def ready():
            assert process.poll() is None, log.read_text()
            return requests.get(f"http://{address}/-/ready", timeout=10).ok

        wait_for(ready, 120)
        yield Prometheus(f"http://{address}", process)
