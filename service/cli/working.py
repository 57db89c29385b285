"""The commands that run jobs, and clear up after them."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def worker(
    target: Annotated[
        str | None, typer.Option(metavar="cpu|cuda", help="Take only the jobs for this target. Default: all.")
    ] = None,
) -> None:
    """Take jobs from the database, one at a time."""
    from tuner.options import Options
    from workers.logs import log_to_stderr
    from workers.worker import TARGETS, Worker

    log_to_stderr()
    Worker(TARGETS if target is None else [Options.of(target=target).target]).run()
