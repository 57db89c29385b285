"""`fusetune log` and its parameters."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    import sqlalchemy as sa

app = typer.Typer(
    rich_markup_mode=None, no_args_is_help=True, help="Query, export and import the tuning log."
)

_Target = Annotated[str | None, Option(metavar="cpu|cuda", help="Only this kind of device.")]
_Device = Annotated[str | None, Option(metavar="NAME", help="Only the devices of this name.")]
_Since = Annotated[
    str | None,
    Option(
        metavar="TIME",
        help="Only from then on: 2025-03-01 or 2025-03-01T14:30. UTC, unless it has an offset.",
    ),
]


@app.command()
def query(
    context: typer.Context,
    table: Annotated[str, Argument(metavar="[trials|duels]", show_default=False)] = "trials",
    target: _Target = None,
    device: _Device = None,
    since: _Since = None,
    graph: Annotated[str | None, Option(metavar="KEY", help="A graph's hash, or its start.")] = None,
    kernel: Annotated[str | None, Option(metavar="KEY", help="A kernel's key, or its start.")] = None,
    status: Annotated[str | None, Option(metavar="S", help="Of trials: ok, wrong, crash and so on.")] = None,
    operator: Annotated[str | None, Option(metavar="TYPE", help="Of duels: either operator's type.")] = None,
    kinds: Annotated[
        str | None, Option(metavar="A,B", help="Of duels: the producer's kind and the consumer's; * is any.")
    ] = None,
    verdict: Annotated[str | None, Option(metavar="fuse|split|tie", help="Of duels.")] = None,
    limit: Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="The most rows; 0 is all.")] = 50,
    format: Annotated[str, Option("--format", metavar="table|json|csv", help="How to print them.")] = "table",
    as_json: Annotated[bool, Option("--json", help="Short for --format json.")] = False,
) -> None:
    """List trials (the default), or timings of fused against split kernels, newest first."""
    from service.cli.log_output import PRINTERS
    from tuner.store.filters import DuelFilter, TrialFilter
    from tuner.store.queries import find_duels, find_trials

    if table not in ("trials", "duels"):
        context.fail(f"The log has trials and duels, not {table!r}.")
    if format not in PRINTERS:
        context.fail(f"--format is table, json or csv, not {format!r}.")
    if as_json and format == "csv":
        context.fail("Give either --json or --format csv.")
    shared = {"target": target, "device": device, "since": since, "graph": graph, "kernel": kernel}
    given = shared | {"status": status, "operator": operator, "kinds": kinds, "verdict": verdict}
    show = PRINTERS["json" if as_json else format]
    if table == "trials":
        show(find_trials(_engine(), TrialFilter.of(**given), limit or None))
    else:
        show(find_duels(_engine(), DuelFilter.of(**given), limit or None))


@app.command()
def export(
    file: Annotated[str, Argument(metavar="FILE", help="Compressed if .xz or .gz; - is standard output.")],
    target: _Target = None,
    device: _Device = None,
    since: _Since = None,
) -> None:
    """Write what was measured as JSON Lines."""
    from service.cli.log_output import tally
    from tuner.store.exchange import export_log
    from tuner.store.filters import LogFilter

    written = export_log(_engine(), file, LogFilter.of(target=target, device=device, since=since))
    print(f"Exported {tally(written)}", file=sys.stderr)


@app.command("import")
def import_(
    file: Annotated[str, Argument(metavar="FILE", help="Compressed if .xz or .gz; - is standard input.")],
) -> None:
    """Add what the log lacks of an export. A file with any fault adds nothing."""
    from service.cli.log_output import tally
    from tuner.store.exchange import import_log

    counts = import_log(_engine(), file)
    print(f"Added {tally(counts.added)}")
    if counts.known:
        print(f"The log already had {tally(counts.known)}")


def _engine() -> "sa.Engine":
    from tuner.settings import Settings
    from tuner.store.database import connect

    return connect(Settings().database)
