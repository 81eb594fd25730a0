"""The rules in real time: two Prometheus replicas, one of them killed, and VictoriaMetrics with vmalert.

Both replicas scrape two clusters whose nodes and jobs have the same names, and write to VictoriaMetrics.
"""

import contextlib
import random
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from pytest import approx

from tests.support.history import HOUR, Fleet, Job
from tests.support.programs import ROOT, free_port, need, running, wait_for
from tests.support.prometheus import Prometheus, prometheus
from wattledger.booked import booked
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
    """VictoriaMetrics can hide a new series for over ten seconds, so vmalert must not be quicker."""
    (directory / "vmalert.yml").write_text(rules.render(interval_seconds=20))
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


def replica_config(name, address, rule_file, store):
    targets = [
        {
            "targets": [address],
            "labels": {"__metrics_path__": f"/{cluster}/{node}", "instance": node, "job": cluster},
        }
        for cluster in CLUSTERS
        for node in (*NODES, "dataflow/eu")
    ]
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

        def replica(name):
            return prometheus(directory / name, replica_config(name, address, rule_file, store))

        steady = stack.enter_context(replica("steady"))
        with replica("killed") as killed:
            wait_for(lambda: killed.total("team:wattledger_energy_kwh:total") > 0)
            killed.process.kill()
        wait_for(lambda: time.time() > start + RUN_SECONDS)
        yield fleet, {"steady": steady, "killed": stack.enter_context(replica("killed")), "victoria": store}
        assert "error" not in (directory / "vmalert.log").read_text()


@pytest.mark.parametrize("name", ["steady", "killed", "victoria"])
def test_every_store_reaches_each_jobs_true_figures(site, name):
    fleet, stores = site
    store = stores[name]
    wait_for(lambda: store.total("job:wattledger_carbon_grams:total") >= fleet.grams() * (1 - 1e-9), 300, 1)
    wait_for(lambda: store.total("job:wattledger_energy_kwh:total") >= fleet.kwh() * (1 - 1e-9), 60, 1)
    for cluster in CLUSTERS:
        ids = [job.job_id for job in fleet.jobs if job.cluster == cluster]
        assert store.by("job_id", f'job:wattledger_energy_kwh:total{{cluster="{cluster}"}}') == approx(
            {job_id: fleet.kwh(cluster=cluster, job_id=job_id) for job_id in ids}
        )
    teams = {job.team for job in fleet.jobs}
    assert store.by("team", "team:wattledger_energy_kwh:total") == approx(
        {t: fleet.kwh(team=t) for t in teams}
    )
    for book in "job", "group":
        accounts = store.by("account", booked(book, "kwh|idle_kwh|grams|opening_kwh", HOUR))
        assert accounts == approx({"kwh": fleet.kwh(), "idle_kwh": fleet.kwh() / 4, "grams": fleet.grams()})
    assert store.total(booked("group", "modelled_kwh", HOUR, 'team="data"')) == approx(fleet.kwh(team="data"))
    if name != "victoria":
        assert not store.rule_errors()


def test_vmalert_accepts_every_rule_file():
    check = [need("vmalert"), "-dryRun", f"-rule={ROOT}/alerts/*.rules.yml"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
