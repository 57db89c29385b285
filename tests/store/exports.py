"""The sample export, and ways to vary it."""

import json
from pathlib import Path

import pytest

from tuner.store.devices import Rig
from tuner.target.device import Device

SAMPLE = Path(__file__).parent / "data/log_format_1.jsonl"
"""Never written again: every release must open it."""
COUNTS = {"device": 1, "kernel": 3, "trial": 4, "duel": 1, "tuning": 1}


def sample():
    return [json.loads(line) for line in SAMPLE.read_text().splitlines()]


def first(kind, **changes):
    return next(record for record in sample() if record["record"] == kind) | changes


def device(compiler="cc 12", **changes):
    """With the key that fits."""
    description = first("device")["description"] | changes
    key = Rig(Device.model_validate(description), compiler, "cc").key
    return first("device", key=key, compiler=compiler, description=description)


def write(path, *records):
    """After the sample's header, device and kernels."""
    start = [record for record in sample() if record["record"] in ("header", "device", "kernel")]
    lines = (record if isinstance(record, str) else json.dumps(record) for record in (*start, *records))
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def on(database):
    """For a test that is slow, or has little to do with the database: runs it on this kind alone."""
    return pytest.mark.parametrize("engine", [database], indirect=True)
