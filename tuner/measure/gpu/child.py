"""The process that runs candidates on the GPU. A library is a cubin, with its launch plan beside it."""

import json
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import ceil
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from tuner.measure.gpu.guarded import CANARY, GuardedArray, GuardedInput
from tuner.measure.gpu.launcher import Launcher
from tuner.measure.protocol import Step, serve
from tuner.measure.rounds import SLOW_SECONDS, WARM_UP_SECONDS, interleave

_ROTATED_L2S = 3
"""So many times L2's size is touched before a rotated buffer is used again."""
_LARGE_SHARE = 1 / 8
"""Of L2. Smaller data is timed as it would mostly be met: in the cache."""
_LAUNCHES_PER_GRAPH = 128
"""Enough to hide the cost of launching the graph, and few enough to capture quickly."""
_EVENT_RESOLUTION = 0.5e-6

Run = Callable[[], None]


class Server:
    """Keeps modules and inputs. All that kernels write is made anew for each request."""

    def __init__(self, l2_bytes: int) -> None:
        self._l2_bytes = l2_bytes

    def run(self, step: Step, keep: bool) -> dict[str, Any]:
        """Runs once on poisoned memory, and saves the outputs. With `keep`, its inputs stay for later runs."""
        self.prepare(step, keep)
        self.launch()
        return self.collect()

    def prepare(self, step: Step, keep: bool) -> None:
        """`run` in three parts, of which only the second needs the GPU to itself."""
        self._check = _Check(step, keep)

    def launch(self) -> None:
        self._check.launch()

    def collect(self) -> dict[str, Any]:
        answer = self._check.collect()
        del self._check
        return answer

    def race(
        self,
        entrants: list[list[Step]],
        rounds: tuple[int, int],
        seconds: float,
        sample: float,
        **_for_a_cpu: object,
    ) -> list[list[float]]:
        """Times the entrants in turn, for as many rounds as fit. Each sample lasts at least `sample` seconds."""
        deadline = time.monotonic() + seconds
        footprints = [_footprint(steps) for steps in entrants]
        rotate = min(footprints) >= _LARGE_SHARE * self._l2_bytes  # all or none, to be fair
        copies = [ceil(_ROTATED_L2S * self._l2_bytes / size) if rotate else 1 for size in footprints]
        sets = [_Buffers(is_copy=number > 0) for number in range(max(copies))]
        replays = [
            _Replay(steps, sets[:count], sample) for steps, count in zip(entrants, copies, strict=True)
        ]
        replays[0].warm_up()
        return interleave(lambda entrant, _: replays[entrant].time(), len(entrants), rounds, deadline)


class _Check:
    def __init__(self, step: Step, keep: bool) -> None:
        upload = _uploaded if keep else _uploaded.__wrapped__
        self._inputs, self._constants = (
            [upload(path) for path in paths] for paths in (step["inputs"], step["constants"])
        )
        self._outputs = [(Path(path), GuardedArray(size, CANARY)) for path, size in step["outputs"]]
        self._module, self._plan = _loaded(step["library"])
        self._memory, self._seconds = GuardedArray(self._plan["memory_bytes"], CANARY), 0.0

    def launch(self) -> None:
        launcher = Launcher(self._module, self._plan, self._memory.content, _contents(self._constants))
        outputs = [output.content for _, output in self._outputs]
        self._seconds = _seconds_of(partial(launcher, _contents(self._inputs), outputs))

    def collect(self) -> dict[str, Any]:
        for path, output in self._outputs:
            path.write_bytes(output.content.get().data)
        arrays = *self._inputs, *self._constants, *(output for _, output in self._outputs), self._memory
        return {"seconds": self._seconds, "intact": all(array.is_intact() for array in arrays)}


class _Buffers:
    """One of the sets of arrays that runs rotate through. Rivals share it."""

    def __init__(self, *, is_copy: bool) -> None:
        self._is_copy = is_copy
        self._arrays: dict[str, Any] = {}

    def bind(self, step: Step) -> Run:
        for path, size in step["outputs"]:
            if path not in self._arrays:
                self._arrays[path] = cupy.empty(size, "uint8")
        module, plan = _loaded(step["library"])
        memory = cupy.empty(plan["memory_bytes"], "uint8")
        launcher = Launcher(module, plan, memory, [self._array(path) for path in step["constants"]])
        inputs = [self._array(path) for path in step["inputs"]]
        return partial(launcher, inputs, [self._arrays[path] for path, _ in step["outputs"]])

    def _array(self, path: str) -> Any:
        if path not in self._arrays:
            array = original = _uploaded(path).content
            if self._is_copy and original.nbytes:
                array = cupy.empty(original.nbytes, "uint8")
                array.data.copy_from_device_async(original.data, original.nbytes)
            self._arrays[path] = array
        return self._arrays[path]


class _Replay:
    """An entrant's runs as a CUDA graph, so that its time holds each launch's cost and none of Python's."""

    def __init__(self, steps: list[Step], sets: Sequence[_Buffers], sample: float) -> None:
        # Holds the graph's memory too.
        self._cycle = [buffers.bind(step) for buffers in sets for step in steps]
        self._graph, self._runs, self._replays = _captured(self._cycle), len(sets), 1
        self._graph_seconds = _seconds_of(self._graph.launch)
        if self._graph_seconds < SLOW_SECONDS:  # the first launch uploads the graph too
            self._graph_seconds = _seconds_of(self._graph.launch)
        launches = len(sets) * sum(len(_loaded(step["library"])[1]["run"]) for step in steps)
        cycles = min(ceil(sample / self._graph_seconds), _LAUNCHES_PER_GRAPH // max(launches, 1))
        if cycles > 1:
            self._graph, self._runs = _captured(self._cycle * cycles), len(sets) * cycles
        if self._graph_seconds < SLOW_SECONDS:
            self._graph_seconds = self.time() * self._runs
        self._replays = ceil(sample / self._graph_seconds)

    def warm_up(self) -> None:
        """Brings the GPU's clocks up, which fall while candidates compile."""
        self._launch(int(WARM_UP_SECONDS / self._graph_seconds))

    def time(self) -> float:
        """The seconds of one run."""
        if self._graph_seconds < SLOW_SECONDS:
            self._launch(1)  # settles the caches, and keeps the GPU busy while the timed replays are queued
        return _seconds_of(partial(self._launch, self._replays)) / (self._replays * self._runs)

    def _launch(self, replays: int) -> None:
        for _ in range(replays):
            self._graph.launch()


def _captured(runs: Sequence[Run]) -> Any:
    stream = cupy.cuda.get_current_stream()
    stream.begin_capture()
    for run in runs:
        run()
    return stream.end_capture()


def _seconds_of(run: Run) -> float:
    stream, start, end = cupy.cuda.get_current_stream(), cupy.cuda.Event(), cupy.cuda.Event()
    start.record(stream)
    run()
    end.record(stream)
    end.synchronize()
    return max(float(cupy.cuda.get_elapsed_time(start, end)) / 1000, _EVENT_RESOLUTION)


def _footprint(steps: list[Step]) -> int:
    """The bytes that one run may touch."""
    sizes = {path: size for step in steps for path, size in step["outputs"]}
    read = {path for step in steps for path in (*step["inputs"], *step["constants"])} - sizes.keys()
    memory = sum(int(_loaded(step["library"])[1]["memory_bytes"]) for step in steps)
    return memory + sum(sizes.values()) + sum(Path(path).stat().st_size for path in read)


def _contents(arrays: Sequence[GuardedArray]) -> list[Any]:
    return [array.content for array in arrays]


@cache
def _uploaded(path: str) -> GuardedInput:
    return GuardedInput(np.fromfile(path, np.uint8))


@cache
def _loaded(library: str) -> tuple[Any, dict[str, Any]]:
    return cupy.RawModule(path=library), json.loads(Path(library).with_suffix(".json").read_bytes())


def main(l2_bytes: str) -> None:
    server = Server(int(l2_bytes))
    with cupy.cuda.Stream(non_blocking=True):  # the default stream cannot be captured
        serve(**{verb: getattr(server, verb) for verb in ("run", "prepare", "launch", "collect", "race")})
