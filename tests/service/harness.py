"""Runs fusetune's commands as real processes, each with a temporary home."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from fusetune.service.access.owner import owner_token

FUSETUNE = Path(sys.executable).with_name("fusetune")
FAKE = Path(__file__).with_name("fake")
PATIENCE = 120
SURE_OF_A_TRIAL = {"PYTHONPATH": str(Path(__file__).with_name("patient"))}
"""The environment for a test that needs the real tuner's trials."""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def received(report):
    """What the fake tuner was called with."""
    return json.loads(report["notes"][0])


class Installation:
    def __init__(self, home, *, fake, database=None, **environment):
        self.home = home
        self.database = database or f"sqlite:///{home / 'fusetune.db'}"
        self._environment = {name: value for name, value in os.environ.items() if "FUSETUNE_" not in name}
        self._environment |= {"FUSETUNE_HOME": str(home), "FUSETUNE_LOCK_DIR": str(home)}
        self._environment["FUSETUNE_MAX_DISTURBANCE"] = "1"
        self._environment["FUSETUNE_ADAPT"] = "0"
        self._environment |= {"PYTHONPATH": str(FAKE)} if fake else {}
        self._environment |= ({"FUSETUNE_DATABASE_URL": database} if database else {}) | environment
        self._daemons = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self._daemons:
            daemon.kill_with_descendants()

    def run(self, *arguments, **options):
        command = [FUSETUNE, *map(str, arguments)]
        return subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=PATIENCE, **options
        )

    def start(self, *arguments, **environment):
        log = self.home / f"{len(self._daemons)}.log"
        with log.open("wb") as stderr:
            process = subprocess.Popen(
                [FUSETUNE, *arguments], env=self._environment | environment, stderr=stderr
            )
        self._daemons.append(Daemon(process, log))
        return self._daemons[-1]

    def serve(self, *arguments, **environment):
        """Its `http` is a client with the owner's token."""
        server = self.start("serve", "--port", "0", *arguments, **environment)
        server.url = server.wait_for_log(r"serving on (\S+)")[1]
        server.link = server.wait_for_log(r"Sign in, once, at (\S+)\n")[1]
        server.home, server.token = self.home, owner_token(self.home)
        server.http = httpx.Client(
            base_url=server.url, headers=bearer(server.token), timeout=2 * PATIENCE, trust_env=False
        )
        return server


class Daemon:
    def __init__(self, process, log):
        self.process = process
        self.log = log

    def wait_for_log(self, pattern):
        def found():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return eventually(found)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill_with_descendants(self):
        if self.process.poll() is None:
            for process in [self.process, *self.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def submit(self, graph, **options):
        response = self.http.post("/v1/jobs", json={"graph": graph, **options})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id, wait=PATIENCE):
        return self.http.get(f"/v1/jobs/{job_id}", params={"wait": wait}).raise_for_status().json()

    def list(self, resource, **filters):
        return self.http.get(f"/v1/{resource}", params=filters).raise_for_status().json()["items"]

    def cancel(self, job_id):
        return self.http.post(f"/v1/jobs/{job_id}/cancel").raise_for_status().json()


class Gate:
    """Holds a search of the fake tuner until it is opened."""

    def __init__(self, path):
        self.graph = {"gate": str(path)}
        self.open = path.touch
        self._reached = path.with_suffix(".reached")

    def wait_until_reached(self):
        eventually(self._reached.exists)
        self._reached.unlink()
