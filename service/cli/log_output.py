"""Prints rows of the log: as a table, as JSON or as CSV."""

import csv
import io
import sys
from collections.abc import Callable, Mapping

from pydantic import BaseModel, SerializeAsAny
from rich.table import Column
from rich.text import Text

from service.cli import figures
from service.cli.page import plain_table, plain_text, print_json, print_page
from service.cli.text import printable
from tuner.store.queries import DuelRow, Found, LogRow, TrialRow

_KEY_SHOWN = 8
_DETAIL_SHOWN = 200
_FOLDED = ("Device", "Schedule", "Fusion")


class _Listing(BaseModel):
    format: int = 1
    items: list[SerializeAsAny[LogRow]]
    more: bool


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(figures.count(number, kind) for kind, number in counts.items()) or "nothing"


def _print_table(found: Found[LogRow]) -> None:
    if not (rows := [_cells(row) for row in found.rows]):
        print("Nothing in the log matches.")
        return
    table = plain_table(*(Column(title, overflow="fold", no_wrap=title not in _FOLDED) for title in rows[0]))
    for row in rows:
        table.add_row(*row.values())
    print_page(table)
    _mention_more(found)


def _cells(row: LogRow) -> dict[str, Text]:
    graph = (row.graph_key or "-")[:_KEY_SHOWN]
    cells = {
        "When (UTC)": _cell(f"{row.created_at:%Y-%m-%d}", f"{row.created_at:%H:%M:%S}"),
        "Device": _cell(row.device, figures.processors(row.target, row.threads)),
    }
    if isinstance(row, TrialRow):
        time = row.steady_ms and figures.duration(row.steady_ms, "measured")
        return cells | {
            "Kernel\nGraph": _cell(row.kernel_key[:_KEY_SHOWN], graph),
            "Result": _cell(time or row.status),
            "Schedule": _cell(
                row.schedule.replace('"', "").replace(",", ", "), (row.detail or "")[:_DETAIL_SHOWN]
            ),
        }
    assert isinstance(row, DuelRow)
    sign = "+" if row.how == "sibling" else "->"
    return cells | {
        "Graph": _cell(graph),
        "Fusion": _cell(
            f"{row.producer} {sign} {row.consumer} ({row.how})", f"{row.producer_kind}, {row.consumer_kind}"
        ),
        "Verdict": _cell(row.verdict, f"TVM {'fuses' if row.tvm_fuses else 'splits'}"),
        "Speed-up": _cell(
            figures.ratio(row.speedup, "measured"), figures.interval(row.low, row.high, "measured")
        ),
    }


def _cell(content: str, aside: str = "") -> Text:
    return Text("\n").join([plain_text(content), *([plain_text(aside, "dim")] if aside else [])])


def _print_json(found: Found[LogRow]) -> None:
    print_json(_Listing(items=list(found.rows), more=found.more))


def _print_csv(found: Found[LogRow]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(found.kind.model_fields)
    writer.writerows(map(_csv_field, row.model_dump(mode="json").values()) for row in found.rows)
    sys.stdout.buffer.write(text.getvalue().encode())
    sys.stdout.flush()
    _mention_more(found)


def _csv_field(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, quoted or not, unless an apostrophe comes first."""
    match value:
        case bool():
            return int(value)
        case list():
            return " ".join(value)
        case str():
            return "'" * printable(value).lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return value


def _mention_more(found: Found[LogRow]) -> None:
    if found.more:
        print(f"These are the newest {len(found.rows):,}; --limit 0 gives all.", file=sys.stderr)


PRINTERS: dict[str, Callable[[Found[LogRow]], None]] = {
    "table": _print_table,
    "json": _print_json,
    "csv": _print_csv,
}
