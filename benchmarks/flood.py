"""What a scrape costs a node, and whether a flood of them delays its ticks: python -m benchmarks.flood"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import bcrypt
import psutil
import requests
import yaml

from tests.support.certificates import issue
from tests.support.fake_node import FakeNode
from tests.support.machine import drawing
from tests.support.programs import wait_for

CLIENTS = 60
SECONDS = 8


def measure(directory: Path, jobs: int, secure: bool) -> str:
    node, (ca, _) = FakeNode(directory), issue(directory, "ca")
    certificate, key = issue(directory, "server", "ca")
    web = {
        "tls_server_config": {"cert_file": certificate, "key_file": key},
        "basic_auth_users": {"user": bcrypt.hashpw(b"password", bcrypt.gensalt(10)).decode()},
    }
    (directory / "web.yml").write_text(yaml.safe_dump(web if secure else {}))
    url = f"{'https' if secure else 'http'}://127.0.0.1:{node.port}/metrics"
    options = {"verify": ca, "auth": ("user", "password"), "timeout": 60}

    def flood(until: float) -> int:
        count = 0
        with requests.Session() as session:
            while time.monotonic() < until:
                with suppress(OSError):
                    count += session.get(url, **options).ok
        return count

    def all_jobs_are_shown() -> bool:
        for job in range(jobs):
            node.set_job(job, time.monotonic())
        return requests.get(url, **options).text.count("wattledger_job_start_time_seconds{") >= jobs

    flags = "--interval=1", f"--web.config.file={directory / 'web.yml'}"
    with drawing({node.package: 100}), node.started(*flags) as child, ThreadPoolExecutor(CLIENTS) as pool:
        wait_for(all_jobs_are_shown, 120, 1)
        process, ticks = psutil.Process(child.pid), set()
        cpu_seconds, rss_bytes = sum(process.cpu_times()[:2]), process.memory_info().rss
        floods = [pool.submit(flood, time.monotonic() + SECONDS) for _ in range(CLIENTS)]
        while not all(client.done() for client in floods):
            ticks.add((directory / "state/node.lock").stat().st_mtime)  # written by each tick
            time.sleep(0.05)
        scrapes = sum(client.result() for client in floods)
        cpu_ms = 1000 * (sum(process.cpu_times()[:2]) - cpu_seconds) / scrapes
        grown_mb = (process.memory_info().rss - rss_bytes) / 1e6
        child.kill()
    longest = max(later - earlier for earlier, later in pairwise(sorted(ticks)))
    return (
        f"{jobs:4} jobs, {'TLS and password' if secure else 'plain':16}: {scrapes:5} scrapes,"
        f" {cpu_ms:.2f} ms of CPU each, {grown_mb:+.1f} MB, 1 s ticks at most {longest:.2f} s apart"
    )


if __name__ == "__main__":
    for jobs in (100, 2000):
        for secure in (False, True):
            with tempfile.TemporaryDirectory() as directory:
                print(measure(Path(directory), jobs, secure), flush=True)
