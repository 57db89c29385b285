"""Gathers what a model learns from: the log's trials and duels, and those that the starter model was trained on."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from tuner.cost.evidence import Bout, Evidence, Timed
from tuner.cost.features import FEATURE_VERSION, GRAPH_WEIGHTS, graph_weights_in
from tuner.cost.kernel_features import kernel_features
from tuner.cost.schedule_features import ScheduleFeatures, named_features
from tuner.fusion.kernel import Kernel
from tuner.fusion.serial import load_kernel
from tuner.graph.tensor import Array
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.schedule.space import space_of
from tuner.store.devices import plausible_devices
from tuner.store.exchange import DeviceRecord, DuelRecord, KernelRecord, TrialRecord, read_records
from tuner.store.tables import duels, kernels, trials
from tuner.store.timings import latest_timings, timings
from tuner.target.device import Device

MOST_TRIALS = 40_000
"""The newest train a model, so that training takes minutes at most."""
ENOUGH_TRIALS = 40_000
"""The starter's data makes the log's up to so many, and so counts for less as the log grows."""

_UNKNOWN_GRAPH = "unknown"
"""Trials that do not name their graph may all be of one."""
_Identity = tuple[str, int, str]
"""Of a kernel's trials: the device, the generator's version and the kernel."""
_in_order = itemgetter(*ScheduleFeatures._fields)


class Gathering:
    def __init__(self) -> None:
        self._timed: dict[_Identity, Timed] = {}
        self._bouts: list[Bout] = []
        self._trials = 0

    @property
    def evidence(self) -> Evidence:
        return Evidence.of(self._timed, self._bouts)

    def evidence_with(self, families: Mapping[str, str]) -> Evidence:
        """Graphs, by their keys, that have one family are held out together."""
        timed = {key: replace(t, graph=families.get(t.graph, t.graph)) for key, t in self._timed.items()}
        return Evidence.of(timed, (replace(b, graph=families.get(b.graph, b.graph)) for b in self._bouts))

    @property
    def origins(self) -> list[tuple[str, str, str]]:
        """For each of the evidence's kernels: its own key, its device's, and that of the graph that first timed it."""
        return [(kernel, device, timed.graph) for (device, _, kernel), timed in self._timed.items()]

    def timed_on(self, *device_keys: str) -> Array:
        """A mask of the evidence's kernels."""
        return np.array([device in device_keys for device, _, _ in self._timed], bool)

    def add_log(self, engine: sa.Engine, target: str) -> None:
        with engine.connect() as connection:
            rigs = plausible_devices(connection, target)
            newest = passing_trials(rigs).where(trials.c.feature_version == FEATURE_VERSION)
            rows = connection.execute(newest.order_by(trials.c.id.desc()).limit(MOST_TRIALS)).all()
            for row in reversed(rows):
                self._add_trial(
                    row, row.id, rigs[row.device_key], lambda key: _logged_kernel(connection, key)
                )
            on_those = sa.select(duels).where(duels.c.device_key.in_(rigs))
            self._add_duels(reversed(latest_timings(connection, on_those, MOST_TRIALS)))

    def add_export(self, path: Path, *, up_to: float = ENOUGH_TRIALS) -> None:
        """Of the starter's data. Its graphs are marked as seen, wherever they were timed. Its trials count once.

        The file has the most recent measurements first, so those are the last to give way to the log's.
        """
        rigs, definitions, logged, bouts, graphs = {}, {}, set(self._timed), [], set()
        for record in read_records(path):
            match record:
                case DeviceRecord():
                    rigs[record.key] = record.description
                case KernelRecord():
                    definitions[record.key] = record.definition
                case TrialRecord(status="ok") if rigs[record.device_key].has_plausible_roofline:
                    graphs.add(record.graph_key)
                    key, has_room = _identity(record, record.kernel_key), self._trials < up_to
                    if key not in logged and (key in self._timed or has_room):
                        self._add_trial(
                            record, 0, rigs[record.device_key], lambda k: load_kernel(definitions[k])
                        )
                case DuelRecord() if logged.isdisjoint(_identity(record, k) for k in record.fused_kernels):
                    bouts.append(record)
        self._add_duels(timings(bouts))
        for timed in self._timed.values():
            if timed.graph in graphs:
                timed.oldest = 0

    def _add_trial(self, trial: Any, number: int, device: Device, kernel_of: Callable[[str], Kernel]) -> None:
        """`trial` is a row or a record."""
        weights = graph_weights_in(trial.features)
        if (key := _identity(trial, trial.kernel_key)) not in self._timed:
            features = kernel_features(kernel_of(trial.kernel_key), device, weights, winograd=False)
            self._timed[key] = Timed(trial.graph_key or _UNKNOWN_GRAPH, features, number)
        # A kernel's best time shows what Winograd's form saves only if that was tried.
        if trial.features["winograd"] and self._timed[key].features.winograd_saving == 1:
            self._timed[key].features = kernel_features(kernel_of(trial.kernel_key), device, weights)
        self._timed[key].trials.append((_in_order(trial.features), trial.steady_ms))
        self._trials += 1

    def _add_duels(self, rows: Iterable[Any]) -> None:
        for row in rows:
            sides = ([_identity(row, key) for key in side] for side in (row.fused_kernels, row.split_kernels))
            fused, split = sides
            self._bouts.append(Bout(row.graph_key, fused, split, row.speedup, row.tvm_fuses))


def passing_trials(device_keys: Iterable[str]) -> sa.Select[Any]:
    # Adding text keeps an index out of use, with which SQLite would sort all trials to find the newest.
    return sa.select(trials).where((trials.c.device_key + "").in_(device_keys), trials.c.status == "ok")


def renew_features(engine: sa.Engine, target: str, most: int = MOST_TRIALS) -> int:
    """Works out today's features for the newest trials that have those of an earlier version. Returns how many."""
    with engine.connect() as connection:
        rigs = plausible_devices(connection, target)
        stale = passing_trials(rigs).where(trials.c.feature_version < FEATURE_VERSION)
        rows, renewed = connection.execute(stale.order_by(trials.c.id.desc()).limit(most)).all(), 0
        for row in rows:
            kernel = _logged_kernel(connection, row.kernel_key)
            if features := _features(kernel, row.schedule, rigs[row.device_key]):
                features[GRAPH_WEIGHTS] = graph_weights_in(row.features)
                update = sa.update(trials).filter_by(id=row.id)
                connection.execute(update.values(features=features, feature_version=FEATURE_VERSION))
                connection.commit()
                renewed += 1
    return renewed


def _features(kernel: Kernel, text: str, device: Device) -> dict[str, float] | None:
    """None unless today's lowering still has this very schedule."""
    with suppress(ValueError, Unschedulable):
        schedule = Schedule.model_validate_json(text)
        space = space_of(kernel, device)
        # No feature shows how far ahead weights are asked for, so a start is one at any distance.
        starts = {each.schedule.with_(weights_ahead=schedule.weights_ahead): each for each in space.starts}
        draft = replace(starts[schedule], schedule=schedule) if schedule in starts else space.replay(schedule)
        if draft.schedule == schedule:
            # A start whose tasks are taken over stands for the same loops in even shares.
            twins = space.drafts([{"sharing": "dynamic"}] * (schedule.sharing == "static"), schedule)
            is_start = schedule in starts or any(twin.schedule in starts for twin in twins)
            return named_features(replace(draft, is_start=is_start), device)
    return None


def _logged_kernel(connection: sa.Connection, key: str) -> Kernel:
    return load_kernel(connection.execute(sa.select(kernels.c.definition).filter_by(key=key)).scalar_one())


def _identity(row: Any, kernel_key: str) -> _Identity:
    return row.device_key, row.generator_version, kernel_key
