"""A PostgreSQL server of the tests' own, on loopback, which they may kill."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest


def _programs():
    """Debian keeps the server's programs off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(found):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    return Path(next(filter(None, found))).resolve().parent


class Postgres:
    def __init__(self):
        self.programs = _programs()
        # The server refuses to run as root.
        self._as = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        self._folder = tempfile.mkdtemp(prefix="fusetune-postgres-")
        if self._as:
            shutil.chown(self._folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        initdb = [self.programs / "initdb", "--username=test", "--auth=trust", "--no-sync", "-E", "UTF8"]
        subprocess.run([*initdb, "--no-locale", self._folder], check=True, capture_output=True, **self._as)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        # Without fsync a commit still outlives the server's processes, though not the machine.
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        command = [self.programs / "postgres", "-D", self._folder, "-p", str(self._port), *settings]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        while self._server.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
                return
            time.sleep(0.05)
        pytest.fail(f"PostgreSQL ended with status {self._server.returncode}")

    def kill(self):
        """As `kill -9` of the server and of all its backends."""
        if self._server.poll() is not None:
            return
        server = psutil.Process(self._server.pid)
        server.suspend()  # or it would start others meanwhile
        backends = server.children()
        for process in [server, *backends]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._server.wait()
        psutil.wait_procs(backends, timeout=5)

    def new_database(self):
        """The URL of an empty one."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://test@127.0.0.1:{self._port}/{name}"
