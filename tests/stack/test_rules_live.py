"""Ledger and rules in real time: two Prometheus replicas, one killed, and VictoriaMetrics with vmalert.

Both replicas scrape two clusters whose nodes and jobs have the same names, and write to VictoriaMetrics.
The collector that they scrape reads VictoriaMetrics, and another reads the two replicas.
"""

import contextlib
import itertools
import random
import subprocess
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from pytest import approx

from tests.support.collector import collector
from tests.support.history import Fleet, Job
from tests.support.programs import ROOT, free_port, need, running, wait_for
from tests.support.prometheus import Prometheus, prometheus
from wattledger.stack import rules

pytestmark = pytest.mark.slow
CLUSTERS = ("east", "west")
NODES = ("n1", "n2", "n3")
RUN_SECONDS = 30


def short_jobs(start):
    draw = random.Random(3)
    for cluster in CLUSTERS:
        for number in range(60):
            begin = start + draw.uniform(0, RUN_SECONDS - 10)
            nodes = tuple(draw.sample(NODES, draw.choice([1, 1, 2])))
            labels = {"cluster": cluster, "team": f"team{number % 3}", "nodes": nodes}
            yield Job(str(number), begin, begin + draw.uniform(0.5, 10), draw.uniform(0, 700), **labels)
        late = {"scheduler": "dataflow", "nodes": ("dataflow/eu",), "late": 5, "team": "data"}
        yield Job(f"{cluster}-flow", start, start + 20, cluster=cluster, **late)


@contextlib.contextmanager
def exporters(fleet):
    """Serves each node at /CLUSTER/NODE, and fails one scrape in fifty."""
    lock, draw = threading.Lock(), random.Random(4)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            cluster, node = self.path[1:].split("/", 1)
            with lock:
                text = fleet.exposition((cluster, node, "DE"), time.time())
                self.send_response(500 if draw.random() < 0.02 else 200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def victoria_metrics(directory):
    (directory / "vmalert.yml").write_text(rules.render(interval_seconds=3))
    address = f"127.0.0.1:{free_port()}"
    url = f"http://{address}"
    store = f"-httpListenAddr={address}", f"-storageDataPath={directory}/vm", "-search.latencyOffset=1s"
    with running(need("victoria-metrics"), *store, log=directory / "vm.log"):
        wait_for(lambda: requests.get(f"{url}/health", timeout=10).ok)
        with running(
            need("vmalert"),
            f"-httpListenAddr=127.0.0.1:{free_port()}",
            f"-rule={directory}/vmalert.yml",
            f"-datasource.url={url}",
            f"-remoteWrite.url={url}",
            "-remoteWrite.flushInterval=200ms",
            log=directory / "vmalert.log",
        ):
            yield Prometheus(url)


def replica_config(name, address, rule_file, store, collector_port):
    targets = [
        {
            "targets": [address],
            "labels": {"__metrics_path__": f"/{cluster}/{node}", "instance": node, "job": cluster},
        }
        for cluster in CLUSTERS
        for node in (*NODES, "dataflow/eu")
    ]
    targets.append({"targets": [f"127.0.0.1:{collector_port}"]})
    only_scraped = {"source_labels": ["__name__"], "regex": ".*wattledger.*:.*", "action": "drop"}
    return {
        "global": {"scrape_interval": "2s", "external_labels": {"replica": name}},
        "rule_files": [str(rule_file)],
        "scrape_configs": [{"job_name": "wattledger", "static_configs": targets}],
        "remote_write": [{"url": f"{store.url}/api/v1/write", "write_relabel_configs": [only_scraped]}],
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("live")
    rule_file = directory / "ledger.rules.yml"
    rule_file.write_text(rules.render(interval_seconds=3))
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(victoria_metrics(directory))
        start = time.time() + 5
        fleet = Fleet(list(short_jobs(start)), start=0, scrape_seconds=1, modelled_nodes={"n1"})
        address = stack.enter_context(exporters(fleet))

        ports, collector_port = {"steady": free_port(), "killed": free_port()}, free_port()

        def replica(name):
            config = replica_config(name, address, rule_file, store, collector_port)
            return prometheus(directory / name, config, port=ports[name])

        def ledger(name, urls, port=None):
            (directory / name).mkdir()
            return stack.enter_context(
                collector(directory / name, {"prometheus": {"url": urls}}, port, interval=2)
            )[1]

        ledgers = {
            "victoria": ledger("of-victoria", store.url, collector_port),
            "replicas": ledger("of-replicas", [f"127.0.0.1:{port}" for port in ports.values()]),
        }
        steady = stack.enter_context(replica("steady"))
        with replica("killed") as killed:
            wait_for(lambda: killed.total("job:wattledger_energy_kwh:total") > 0)
            killed.process.kill()
        wait_for(lambda: time.time() > start + RUN_SECONDS)
        stores = {"steady": steady, "killed": stack.enter_context(replica("killed")), "victoria": store}
        yield fleet, stores, ledgers
        assert "error" not in (directory / "vmalert.log").read_text()


def eventually(probe, expected):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: probe() == expected, 150, 1)
    assert probe() == expected


@pytest.mark.parametrize("name", ["steady", "killed", "victoria"])
def test_every_store_reaches_each_jobs_true_figures(site, name):
    fleet, stores, _ = site
    store = stores[name]
    for cluster, (unit, truth) in itertools.product(
        CLUSTERS, [("energy_kwh", fleet.kwh), ("carbon_grams", fleet.grams)]
    ):
        ids = [job.job_id for job in fleet.jobs if job.cluster == cluster]
        eventually(
            partial(store.by, "job_id", f'job:wattledger_{unit}:total{{cluster="{cluster}"}}'),
            approx({job_id: truth(cluster=cluster, job_id=job_id) for job_id in ids}),
        )
    teams = {job.team: fleet.kwh(team=job.team) for job in fleet.jobs}
    eventually(partial(store.by, "team", "team:wattledger_energy_kwh:total"), approx(teams))
    if name != "victoria":
        assert not store.rule_errors()


@pytest.mark.parametrize("name", ["victoria", "replicas"])
def test_each_ledger_reaches_each_jobs_true_figures(site, name):
    fleet, _, ledgers = site

    def report():
        found = requests.get(f"{ledgers[name]}/api/v1/usage?period=1h&by=job", timeout=60).json()
        return {(row["cluster"], row["job_id"]): row["grams"] for row in found["rows"]}

    jobs = {
        (job.cluster, job.job_id): fleet.grams(cluster=job.cluster, job_id=job.job_id) for job in fleet.jobs
    }
    eventually(report, approx(jobs))


def test_vmalert_accepts_every_rule_file():
    check = [need("vmalert"), "-dryRun", f"-rule={ROOT}/alerts/*.rules.yml"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
