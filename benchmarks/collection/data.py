"""Writes a starter's data: as many of an export's graphs as fit, from the first on."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tuner.cost.features import FEATURE_VERSION, GRAPH_WEIGHTS
from tuner.store.exchange.files import read_lines, write_lines

MOST_BYTES = 9_800_000
_EXACT = "estimate_log_ms", GRAPH_WEIGHTS


def write_trimmed(export: Path, path: Path, most_bytes: int = MOST_BYTES) -> None:
    """Finished searches are left out, and so are trials whose features could not be renewed."""
    lines = [
        (_keys_of(record), _shortened(record) if "features" in record else line)
        for _, line in read_lines(export)
        if _trains(record := json.loads(line))
    ]
    graphs = list(dict.fromkeys(keys["graph_key"] for keys, _ in lines if keys["record"] == "trial"))
    while True:
        write_lines(path, _of_graphs(lines, set(graphs)))
        if (size := path.stat().st_size) <= most_bytes or not graphs:
            return
        del graphs[int(0.97 * len(graphs) * most_bytes / size) :]


def _trains(record: dict[str, Any]) -> bool:
    return record["record"] != "tuning" and record.get("feature_version") in (None, FEATURE_VERSION)


def _shortened(trial: dict[str, Any]) -> str:
    """The digits of features are most of the file, and trees sort each into a few dozen bins."""
    features = {
        name: value if name in _EXACT else float(f"{value:.3g}") for name, value in trial["features"].items()
    }
    return json.dumps(trial | {"features": features}, separators=(",", ":"))


def _keys_of(record: dict[str, Any]) -> dict[str, str]:
    return {name: value for name, value in record.items() if name == "record" or name.endswith("key")}


def _of_graphs(lines: Sequence[tuple[dict[str, str], str]], graphs: set[str]) -> Iterator[str]:
    measured = [(keys, line) for keys, line in lines if "graph_key" in keys and keys["graph_key"] in graphs]
    used = {None, *(keys.get(name) for keys, _ in measured for name in ("kernel_key", "device_key"))}
    yield from (line for keys, line in lines if "graph_key" not in keys and keys.get("key") in used)
    yield from (line for _, line in measured)
