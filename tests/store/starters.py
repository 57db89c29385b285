"""Real trials and duels for tests, taken from the starter model's data."""

import json
import lzma
from functools import cache
from statistics import mode

from benchmarks.collection.journal import REAL, visits_of
from tuner.store.exchange import import_log
from tuner.store.starter import starter_for

DATA = starter_for("cpu").data


@cache
def records():
    with lzma.open(DATA) as lines:
        return [json.loads(line) for line in lines]


@cache
def drawn():
    """The visits to small graphs that gave several duels, on the device that had the most of those."""
    visits = [visit for visit in visits_of(DATA.parent) if visit.kind != REAL and len(visit.speedups) > 1]
    device = mode(visit.device_key for visit in visits)
    return [visit for visit in visits if visit.device_key == device]


def add_graphs(engine, folder, numbers, change=lambda record: record, devices=()):
    """Imports the graphs with these numbers, after `change` has had each trial and duel."""
    wanted = {drawn()[number].graph_key for number in numbers}
    measured = [change(record) for record in records() if record.get("graph_key") in wanted]
    used = {None, drawn()[0].device_key, *(record.get("kernel_key") for record in measured)}
    others = [record for record in records() if "graph_key" not in record and record.get("key") in used]
    path = folder / "some.jsonl"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in (*others, *devices, *measured)))
    import_log(engine, path)


def as_new(record):
    """As if it were of a graph that the starter model has not seen."""
    return record | {"generator_version": 1, "graph_key": record["graph_key"][::-1]}


def on_another_machine(record):
    """Where all takes eight times as long."""
    times = {name: 8 * record[name] for name in ("ms", "steady_ms") if record.get(name)}
    return as_new(record) | times


def remove_starter(monkeypatch):
    for module in ("store.models", "store.retraining", "search.site"):
        monkeypatch.setattr(f"tuner.{module}.starter_for", lambda _: None)
