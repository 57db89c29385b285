"""What a model says of a device's latest trials and duels, beside what was measured.

Those that `tune` measured with this log come first, so that no import displaces them.
"""

import lzma
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any, Generic

import sqlalchemy as sa

from tuner.cost.features import FEATURE_VERSION, graph_weights_in
from tuner.cost.model import CostModel, Rivals
from tuner.cost.schedule_features import ScheduleFeatures
from tuner.cost.trees import matrix
from tuner.fusion.kernel import Kernel
from tuner.measure.statistics import Ratio
from tuner.store.derived import load_kernels
from tuner.store.devices import plausible_devices
from tuner.store.evidence import passing_trials
from tuner.store.filters import TrialFilter
from tuner.store.models import ModelRow
from tuner.store.queries import DuelRow, Row, TrialRow, list_trials, rows_by_id
from tuner.store.starter import starter_for
from tuner.store.tables import duels, trials
from tuner.store.timings import latest_timings, timings
from tuner.target.device import Device

_TRIALS, _DUELS = 400, 150


@dataclass(frozen=True)
class Check(Generic[Row]):
    row: Row
    measured: float
    predicted: float
    is_held_out: bool
    """Whether the model surely learned from neither its graph nor its kernels."""
    interval: tuple[float, float] | None = None
    """Of a predicted speed-up."""


def checked_trials(engine: sa.Engine, row: ModelRow, model: CostModel, device: str) -> list[Check[TrialRow]]:
    """Times in ms, on the devices with this id or name."""
    newest, _ = list_trials(engine, TrialFilter(device=device, status="ok")).page(_TRIALS)
    with engine.connect() as connection:
        devices = _devices(connection, row, device)
        own = passing_trials(devices).with_only_columns(trials.c.id).where(trials.c.run_id > 0)
        first = connection.scalars(own.order_by(trials.c.run_id.desc()).limit(_TRIALS)).all()
        others = (each.id for each in newest if each.device_key in devices)
        ids = list(dict.fromkeys([*first, *others]))[:_TRIALS]
        query = sa.select(trials.c.id, trials.c.features).filter_by(feature_version=FEATURE_VERSION)
        features = dict(connection.execute(query.where(trials.c.id.in_(ids))).all())
        latest = rows_by_id(connection, trials, TrialRow, ids)
    names = ScheduleFeatures._fields
    latest = [each for each in latest if features.get(each.id, {}).keys() >= set(names)]
    times = model.schedules.log_ms(
        matrix([[features[each.id][name] for name in names] for each in latest], len(names))
    )
    keys = [[each.graph_key, each.kernel_key] for each in latest]
    return [
        Check(each, each.steady_ms or 0, 2**time, is_held_out)
        for each, time, is_held_out in zip(latest, times.tolist(), _held_out(engine, row, keys), strict=True)
    ]


def checked_duels(engine: sa.Engine, row: ModelRow, model: CostModel, device: str) -> list[Check[DuelRow]]:
    """Speed-ups, as the model predicts them from static features."""
    with engine.connect() as connection:
        devices = _devices(connection, row, device)
        on_it = sa.select(duels).where((duels.c.device_key + "").in_(devices))
        found = (
            latest_timings(connection, query, _DUELS) for query in (on_it.where(duels.c.run_id > 0), on_it)
        )
        ids = [each.id for each in islice(timings(chain.from_iterable(found)), _DUELS)]
        latest = rows_by_id(connection, duels, DuelRow, ids)
        kernels = load_kernels(
            connection, {k for each in latest for k in each.fused_kernels + each.split_kernels}
        )
        latest = [
            each
            for each in latest
            if all(side and kernels.keys() >= set(side) for side in (each.fused_kernels, each.split_kernels))
        ]
        contests = [
            rivals
            for (device_key, _), own in groupby(latest, attrgetter("device_key", "graph_key"))
            for rivals in _rivals(connection, model, list(own), kernels, devices[device_key])
        ]
    held_out = _held_out(
        engine, row, [[each.graph_key, *each.fused_kernels, *each.split_kernels] for each in latest]
    )
    return [
        Check(each, each.speedup, predicted.value, is_held_out, (predicted.low, predicted.high))
        for each, predicted, is_held_out in zip(
            latest, map(Ratio.decided, model.speedups(contests) if latest else []), held_out, strict=True
        )
    ]


def _rivals(
    connection: sa.Connection,
    model: CostModel,
    of_a_graph: Sequence[DuelRow],
    kernels: Mapping[str, Kernel],
    device: Device,
) -> list[Rivals]:
    sides = [(each.fused_kernels, each.split_kernels) for each in of_a_graph]
    keys = list(dict.fromkeys(key for fused, split in sides for key in fused + split))
    logged = sa.select(trials.c.features).filter_by(device_key=of_a_graph[0].device_key, kernel_key=keys[0])
    weights = graph_weights_in(connection.scalar(logged.limit(1)) or {})
    seen = model.outlooks([kernels[key] for key in keys], [None] * len(keys), device, weights)
    outlooks = dict(zip(keys, seen, strict=True))
    return [([outlooks[k] for k in fused], [outlooks[k] for k in split]) for fused, split in sides]


def _devices(connection: sa.Connection, model: ModelRow, wanted: str) -> dict[str, Device]:
    named = TrialFilter(device=wanted).device_keys(connection)
    return {key: each for key, each in plausible_devices(connection, model.target).items() if key in named}


def _held_out(engine: sa.Engine, model: ModelRow, keys_of_each: Sequence[Sequence[str | None]]) -> list[bool]:
    """Given the keys of each row's graph and kernels."""
    asked = {key for keys in keys_of_each for key in keys}
    seen: set[Any] = {None, *asked & _starters_keys(model.target)}
    with engine.connect() as connection:
        for column in trials.c["graph_key", "kernel_key"]:
            oldest = (
                sa.select(column, sa.func.min(trials.c.id)).where(column.in_(asked - seen)).group_by(column)
            )
            seen |= {key for key, number in connection.execute(oldest) if number <= model.last_trial_id}
    return [seen.isdisjoint(keys) for keys in keys_of_each]


@cache
def _starters_keys(target: str) -> frozenset[str]:
    """Any model may have learned from the starter's data. Parsing it would take seconds."""
    starter = starter_for(target)
    data = lzma.decompress(starter.data.read_bytes()) if starter else b""
    return frozenset(key.decode() for key in re.findall(rb'_key":"([0-9a-f]{32})"', data))
