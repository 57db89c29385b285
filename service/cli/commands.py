"""The commands and their parameters."""

from pathlib import Path
from typing import Annotated

import typer

from service.cli import parameters as p

# Rich's help formatter takes longer to import than all of `--help` may take.
app = typer.Typer(
    rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("fusetune", version("fusetune"))
        raise typer.Exit


@app.callback()
def fusetune(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Finds out by experiment which operator fusions pay off, and hands back the faster kernels."""


@app.command()
def tune(
    graph: p.Graph,
    budget: p.Budget = None,
    retune: p.Retune = False,
    target: p.Target = None,
    threads: p.Threads = None,
    device: p.Device = None,
    format: p.Format = None,
    dim: p.Dim = None,
    const: p.Const = None,
    constants: p.Constants = None,
    inputs: p.Inputs = None,
    no_rewrites: p.NoRewrites = False,
    export: Annotated[Path | None, p.EXPORT] = None,
    plan: p.Plan = None,
    bind_constants: p.BindConstants = False,
    as_json: p.Json = False,
    server: p.Server = None,
) -> None:
    """Measure which fusions of a graph pay off."""
    from service.cli.output import print_report
    from service.cli.places import place_for
    from service.cli.request import Request, make_task

    task = make_task(
        format,
        dim,
        const,
        budget=budget,
        retune=retune,
        target=target,
        threads=threads,
        device=device,
        rewrites=not no_rewrites,
        plan=plan,
        bind_constants=bind_constants,
    )
    report = place_for(server).tune(Request(task, graph, constants, inputs), export)
    print_report(report, as_json=as_json, exported=export)


@app.command()
def predict(
    graph: p.Graph,
    target: p.Target = None,
    threads: p.Threads = None,
    device: p.Device = None,
    format: p.Format = None,
    dim: p.Dim = None,
    const: p.Const = None,
    constants: p.Constants = None,
    no_rewrites: p.NoRewrites = False,
    as_json: p.Json = False,
    server: p.Server = None,
) -> None:
    """Answer from the log and the cost model; run nothing."""
    from service.cli.output import print_report
    from service.cli.places import place_for
    from service.cli.request import Request, make_task

    task = make_task(
        format, dim, const, target=target, threads=threads, device=device, rewrites=not no_rewrites
    )
    print_report(place_for(server).predict(Request(task, graph, constants)), as_json=as_json)


@app.command()
def build(
    graph: p.Graph,
    export: Annotated[Path, p.EXPORT],
    plan: p.Plan = None,
    bind_constants: p.BindConstants = False,
    target: p.Target = None,
    threads: p.Threads = None,
    device: p.Device = None,
    format: p.Format = None,
    dim: p.Dim = None,
    const: p.Const = None,
    constants: p.Constants = None,
    no_rewrites: p.NoRewrites = False,
    as_json: p.Json = False,
    server: p.Server = None,
) -> None:
    """Write a bundle of kernels, with no search."""
    from service.cli.output import print_report
    from service.cli.places import place_for
    from service.cli.request import Request, make_task

    task = make_task(
        format,
        dim,
        const,
        kind="build",
        target=target,
        threads=threads,
        device=device,
        rewrites=not no_rewrites,
        plan=plan,
        bind_constants=bind_constants,
    )
    report = place_for(server).build(Request(task, graph, constants), export)
    print_report(report, as_json=as_json, exported=export)


@app.command()
def serve(
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free one.")] = 8000,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave jobs to `fusetune worker`.")] = False,
) -> None:
    """Run the HTTP API, with a worker."""
    from service import server
    from workers.logs import log_to_stderr

    log_to_stderr()
    server.serve(host, port, with_worker=not no_worker)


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
