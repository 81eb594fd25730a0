"""`wattledger node` beside its peers: all at once on one simulated node, each with its defaults."""

import contextlib
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import cpu_seconds, print_table
from benchmarks.slurm_node import SlurmNode
from tests.support.programs import ROOT, running, wait_for
from tests.support.scrape import scrape

SIZES = ((10, 100), (100, 1000), (1000, 5000))
SCRAPE_SECONDS = 15
SCRAPES = 8
UNPACKED = ROOT / ".tools/root/usr/bin"
# It opens a socket to an outside address to learn its own.
NVITOP = "import nvitop_exporter.cli as c; c.get_ip_address = lambda: '127.0.0.1'; c.main()"
CODECARBON = """
import time
from codecarbon import OfflineEmissionsTracker
OfflineEmissionsTracker(country_iso_code="DEU", save_to_file=False).start()
time.sleep(86400)
"""
SCAPHANDRE = ROOT / ".tools/scaphandre/bin/scaphandre"
# It stops at once on a kernel that was built without modules, and so has no list of them.
NO_MODULES = """
#include <fcntl.h>
#include <string.h>
int open64(const char *path, int flags, int mode) {
  return openat(AT_FDCWD, strcmp(path, "/proc/modules") ? path : "/dev/null", flags, mode);
}
"""


def scaphandre(node):
    if not SCAPHANDRE.exists():
        print("Scaphandre is left out: building it takes cargo.", file=sys.stderr)
        return {}
    library = node.folder / "no-modules.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=NO_MODULES, text=True, check=True
    )
    environment = f"LD_PRELOAD={library}", f"SCAPHANDRE_POWERCAP_PATH={node.machine.sysfs}/class/powercap"
    return {
        "Scaphandre": (8080, ["env", *environment, SCAPHANDRE, "--vm", "prometheus", "--address=127.0.0.1"])
    }


def commands(node):
    """By name: the port, if it serves one, and the command."""
    peers = os.environ["PEERS_PYTHON"]
    by_cgroup = node.folder / "process-exporter.yml"
    by_cgroup.write_text("process_names: [{name: '{{.Cgroups}}', cmdline: ['.+']}]")
    return {
        "wattledger": (9877, node.exporter(9877)),
        "nvitop-exporter": (8000, [peers, "-c", NVITOP, "--port=8000"]),
        "process-exporter": (9256, [UNPACKED / "prometheus-process-exporter", f"--config.path={by_cgroup}"]),
        **scaphandre(node),
        "node_exporter": (9100, [UNPACKED / "prometheus-node-exporter", "--no-collector.systemd"]),
        "CodeCarbon": (None, [peers, "-c", CODECARBON]),
    }


def timed_scrape(port):
    started = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        reply = connection.getresponse()
        reply.read()
    return reply.status == 200 and time.perf_counter() - started


def all_named(jobs):
    counters = scrape("http://127.0.0.1:9877").select("wattledger_job_energy_joules_total", share="idle")
    return len({each.labels["job_id"] for each in counters if each.labels["team"] != "none"}) == jobs


def measure(jobs, processes):
    with tempfile.TemporaryDirectory() as folder, SlurmNode(Path(folder)) as node:
        node.start_jobs(jobs, processes)
        started = {}
        for name, (port, command) in commands(node).items():
            log = node.folder / f"{name}.log"
            process = node.enter_context(running(*command, log=log, env=node.environment, cwd=folder))
            started[name] = port, process.pid
            if port:
                wait_for(lambda port=port: timed_scrape(port))
        wait_for(lambda: all_named(jobs), 300, 5)
        time.sleep(SCRAPE_SECONDS)

        begun = time.monotonic()
        before = {name: cpu_seconds(pid) for name, (_, pid) in started.items()}
        scrapes = {name: [] for name, (port, _) in started.items() if port}
        for count in range(1, SCRAPES + 1):
            for name, seconds in scrapes.items():
                seconds.append(timed_scrape(started[name][0]))
            time.sleep(max(0, begun + count * SCRAPE_SECONDS - time.monotonic()))
        minutes = (time.monotonic() - begun) / 60
        return {
            name: (
                (cpu_seconds(pid) - before[name]) / minutes,
                psutil.Process(pid).memory_info().rss / 1e6,
                statistics.median(scrapes[name]) * 1000 if port else "",
            )
            for name, (port, pid) in started.items()
        }


if __name__ == "__main__":
    for jobs, processes in [size for size in SIZES if str(size[0]) in sys.argv] or SIZES:
        results = measure(jobs, processes)
        ours = results["wattledger"][0]
        title = f"{jobs:,} jobs, {processes:,} processes, 8 GPUs"
        rows = [(name, cpu, cpu / ours, rss, scrape_ms) for name, (cpu, rss, scrape_ms) in results.items()]
        print_table((title, "CPU-s a minute", "× ours", "Resident MB", "Scrape ms"), rows)
