"""A real PostgreSQL on loopback, as .ci/install-postgres provides it."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.needs import free_port, program
from tests.support.servers import Servers

PASSWORD = "the-database-password"


class Postgres:
    """It has the user and the database `dagster`."""

    def __init__(self, programs, port):
        self._programs, self.port = programs, port

    def client(self, name, *arguments):
        command = [self._programs / name, "-h127.0.0.1", f"-p{self.port}", "-Udagster", *arguments]
        env = os.environ | {"PGPASSWORD": PASSWORD}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def dump(self):
        dumped = self.client("pg_dump", "dagster")
        assert dumped.returncode == 0, dumped.stderr
        return dumped.stdout


@contextmanager
def running_postgres():
    programs = Path(program("initdb")).resolve().parent
    # It refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as name, Servers(Path(name)) as servers:
        if owner:
            shutil.chown(name, **owner)
        Path(name, "password").write_text(PASSWORD, encoding="utf-8")
        initdb = [programs / "initdb", "-Ddata", "-Udagster", "-EUTF8", "--no-locale", "--no-sync"]
        initdb += ["--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run(initdb, cwd=name, check=True, stdout=subprocess.DEVNULL, **owner)

        server = Postgres(programs, free_port())
        command = [programs / "postgres", "-Ddata", "-h127.0.0.1", f"-p{server.port}", "-k", name]
        process = servers.start("postgres", *command, "-F", cwd=name, **owner)
        try:
            servers.wait_for(lambda: server.client("createdb", "dagster").returncode == 0)
            yield server
        finally:
            # Unlike a kill, this frees its shared memory.
            process.send_signal(signal.SIGQUIT)
            process.wait()


@pytest.fixture
def postgres(monkeypatch):
    """Ask for it after `private_network`, to have it there."""
    monkeypatch.setenv("DAGSTER_PG_PASSWORD", PASSWORD)
    with running_postgres() as server:
        yield server
