"""A real PostgreSQL, Debian's, on loopback."""

import contextlib
import itertools
import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import free_port, missing, wait_for

_USER = "wattledger"


class Postgres:
    def __init__(self, programs, home, log):
        self._programs, self._home, self._log = programs, home, log
        self._port, self._password = free_port(), secrets.token_hex()
        self._numbers = itertools.count(1)
        self._process = None
        self._popen = {"cwd": home, "env": {"PGCONNECT_TIMEOUT": "10"}, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self._popen |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (home / "password").write_text(self._password)
        (home / "password").chmod(0o644)
        options = ["--auth=password", "--pwfile=password", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        self._run("initdb", "--pgdata=data", f"--username={_USER}", *options)

    def new_database(self):
        """The URL of a fresh, empty database."""
        name = f"ledger{next(self._numbers)}"
        self._run("createdb", f"--maintenance-db={self._url('postgres')}", name)
        return self._url(name)

    def start(self):
        """On the same port and with the same data as before."""
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        command = [self._programs / "postgres", "-D", "data", f"--port={self._port}", *settings]
        with open(self._log, "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._popen)
        wait_for(self._is_ready)

    def stop(self):
        """Cuts off the clients, where SIGTERM would wait for them."""
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.wait(60)

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text()
        command = [self._programs / "pg_isready", "--quiet", f"--dbname={self._url('postgres')}"]
        return subprocess.run(command, check=False, **self._popen).returncode == 0

    def _url(self, database):
        return f"postgresql://{_USER}:{self._password}@127.0.0.1:{self._port}/{database}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, check=False, capture_output=True, text=True, **self._popen)
        assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def postgres(directory):
    """A running server that logs to `directory`/postgres.log."""
    # A version's folder may hold only its client.
    servers = list(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or missing("PostgreSQL's server")
    programs = max(servers, key=lambda path: float(path.parts[-3])).parent
    directory.mkdir(parents=True, exist_ok=True)
    # Not in `directory`, since only its owner can enter pytest's temporary folder.
    with tempfile.TemporaryDirectory(prefix="wattledger-postgres-", dir="/tmp") as home:
        server = Postgres(programs, Path(home), directory / "postgres.log")
        try:
            server.start()
            yield server
        finally:
            server.stop()
