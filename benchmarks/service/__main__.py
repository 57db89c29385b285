"""Fills a database with a million trials, serves it, and prints as Markdown how quickly it answers."""

import argparse
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from benchmarks.machine import describe_machine
from benchmarks.service import routes
from benchmarks.service.filling import count, fill
from benchmarks.service.pages import page_times
from benchmarks.service.processes import Deployment
from tuner.store.database import connect
from tuner.store.tables import duels, trials

_PARTS = "submission", "lists", "exports", "pages"
_PAGES = (
    *("/", "/jobs", "/workers", "/log", "/log?kinds=injective,commReduce&sort=best"),
    *("/log?show=trials&operator=softmax&sort=slowest", "/trials/30", "/compare?trial=30&trial=61"),
    *("/payoff", "/models"),
)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("--database", metavar="URL", help="empty, or filled by an earlier run; it takes 4 GB")
    parser.add_argument("--trials", type=int, default=1_000_000, help="to fill it with, at least 200,000")
    parser.add_argument("--only", choices=_PARTS, action="append", help="measure only this; may be repeated")
    options = parser.parse_args(arguments)
    with TemporaryDirectory(prefix="fusetune-benchmark-") as home:
        deployment = Deployment(Path(home), options.database or f"sqlite:///{home}/fusetune.db")
        engine, start, machine = connect(deployment.database), time.perf_counter(), describe_machine()
        fill(engine, max(options.trials, 200_000))
        print(
            f"{count(engine, trials):,} trials and {count(engine, duels):,} duels in {engine.dialect.name}, "
            f"ready in {time.perf_counter() - start:.0f} s. {machine.processor}, {machine.cores} cores.\n"
        )
        _measure(deployment, options.only or _PARTS)


def _measure(deployment: Deployment, parts: Sequence[str]) -> None:
    with deployment.serving() as (server, client):
        job = routes.finished_job(deployment, client)
        if "submission" in parts:
            print(
                f"A repeated submission: **{routes.repeated_submission_ms(client):.1f} ms** (median; target 50).\n"
            )
        if "lists" in parts:
            times = list(routes.list_times(client))
            rows = (
                (f"/v1/{route}?{urlencode(query, safe=',*')}".rstrip("?"), ms) for route, query, ms in times
            )
            _print_table(["List", "Slowest sort and page (ms)"], rows)
            print(f"The slowest list: **{max(ms for *_, ms in times):.0f} ms** (target 200).\n")
        if "exports" in parts:
            _print_table(
                ["Export", "Lines", "MiB", "Seconds", "Server's peak MiB"], routes.exports(client, server)
            )
        if "pages" in parts:
            header = ["Page", "First load (ms)", "with charts", "Later loads (ms)", "with charts"]
            _print_table(header, page_times(str(client.base_url), [*_PAGES, f"/jobs/{job}"]))
            print("The target for a load is 1,000 ms. The browser keeps its cache from page to page.")


def _print_table(header: Sequence[str], rows: Iterable[tuple[str, *tuple[float, ...]]]) -> None:
    print(f"| {' | '.join(header)} |\n| --- |{' ---: |' * (len(header) - 1)}")
    for name, *figures in rows:
        print(f"| `{name}` | {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)
    print()


if __name__ == "__main__":
    main()
