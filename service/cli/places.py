"""The two places where a command can run: this process, or a service."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tuner
from service.cli.progress import ProgressDisplay
from service.cli.request import Request
from service.cli.text import printable
from tuner.bundle.folder import claim_folder
from tuner.report import Progress, Report
from tuner.settings import Settings

if TYPE_CHECKING:
    from service.client import Client


class Here:
    def predict(self, request: Request) -> Report:
        return tuner.predict(request.load_graph(), inputs=request.inputs, **request.task.options.model_dump())

    def run(self, request: Request, export: Path | None) -> Report:
        graph, options = request.load_graph(), request.task.options.model_dump()
        if request.task.kind == "build":
            assert export is not None
            return tuner.build(graph, export, inputs=request.inputs, **options)
        with ProgressDisplay() as show:
            return tuner.tune(graph, inputs=request.inputs, export=export, progress=show, **options)


@dataclass(frozen=True)
class OnServer:
    client: "Client"

    def predict(self, request: Request) -> Report:
        with self.client:
            return self.client.predict(request.submission())

    def run(self, request: Request, export: Path | None) -> Report:
        if export is not None:
            claim_folder(export)
        with self.client:
            submitted = self.client.submit(request.submission())
            print(f"Submitted job {printable(submitted.id)}", file=sys.stderr)
            with ProgressDisplay() as show:
                for job in self.client.follow(submitted):
                    activity = "waiting for a worker" if job.status == "queued" else job.status
                    show(job.progress or Progress(activity, 0, request.task.options.budget, 0, None))
            report = job.outcome()
            if export is not None:
                self.client.download_bundle(job, export)
            return report


def place_for(server: str | None) -> Here | OnServer:
    """An empty `--server` overrides the environment's."""
    url = Settings().server if server is None else server
    if not url:
        return Here()
    from service.client import Client

    return OnServer(Client(url))
