"""A schedule's choices in words, and which of them differ between two schedules."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from tuner.loops.schedule import Schedule
from tuner.lowering.lower import GENERATOR_VERSION
from tuner.store.queries import TrialRow

MEANINGS = {
    "rewrites": "The algebraic form that runs, such as an online softmax or Winograd's convolution. "
    "The other choices are about that form's loops.",
    "order": "The loops over the output, outermost first. It decides the order in which memory is visited.",
    "blocks": "How much of each output axis one task covers; the others are covered whole. "
    "Small blocks stay in cache and spread over threads, but may repeat work at their edges.",
    "sharing": "How tasks are dealt to threads: all to one (serial), in equal shares (static), "
    "to whichever is free (dynamic), or over a GPU's grid.",
    "parts": "Into how many parts threads divide the outermost reductions. With 1, they divide the outputs instead.",
    "vectors": "The axes that run along the lanes of a vector, at most one in each nest of loops.",
    "unroll": "The register tile: how many steps of each axis are computed side by side. "
    "More steps share more loads, until the registers run out.",
    "tiles": "The stages and inputs that are kept in scratch memory, each with the number of loops that it sits in. "
    "Any other stage is computed where it is used.",
    "tile_order": "The loops within each tile that holds a product, outermost first.",
    "sweeps": "The tiles whose reduction runs outermost, each with the length of its blocks, "
    "so that a block of the operands is reused while it is in cache.",
    "packed": "The constants that are copied, at load time, into the order in which they are read.",
    "peel": "Whether loops are cut where a guard such as padding changes, so that no piece tests it.",
    "stream": "Whether final outputs are stored past the caches, which helps where they are too large to stay there.",
    "prefetch": "How many rows ahead the inputs are asked for. 0 leaves that to the processor.",
    "weights_ahead": "How many bytes ahead a product asks for its weights. 0 leaves that to the processor.",
    "lanes": "The elements in a GPU thread's vector.",
    "team": "The GPU threads that work on one task: part of a warp, or a whole block.",
    "interleave": "How many teams make a block whose neighbouring threads are in different teams, as down columns.",
    "shared": "The axes whose steps a team's threads take in turn. Of several in one nest, the last varies fastest.",
    "pad": "Whether the rows of a tile in shared memory are one step further apart, to avoid bank conflicts.",
    "block_threads": "The threads in a block of the GPU's grid.",
    "most_blocks": "The most blocks in the grid. If there are more tasks than teams, each team takes several.",
    "warps": "For products in registers: a block's rows, columns and terms, its warps, its buffers and its units.",
}
_UNKNOWN = "A choice of another version of the code generator."
_SETS = "vectors", "packed"


class Choice(NamedTuple):
    name: str
    meaning: str
    values: list[str]
    """One for each trial, written alike if they lower alike."""

    @property
    def differs(self) -> bool:
        return len(set(self.values)) > 1


def choices_of(trials: Sequence[TrialRow]) -> list[Choice]:
    """Those in which any of the trials departs from the default."""
    schedules = [json.loads(trial.schedule) for trial in trials]
    made = dict.fromkeys(name for schedule in schedules for name in schedule)
    return [
        Choice(
            name,
            MEANINGS.get(name, _UNKNOWN),
            [
                _written(name, schedule.get(name, _default(name, trial)))
                for trial, schedule in zip(trials, schedules, strict=True)
            ],
        )
        for name in MEANINGS | made
        if name in made
    ]


def _default(name: str, trial: TrialRow) -> object:
    """An older generator's are unknown."""
    field = Schedule.model_fields.get(name) if trial.generator_version == GENERATOR_VERSION else None
    return field.default if field else None


def _written(name: str, value: object) -> str:
    """Sorted wherever the order means nothing."""
    match value:
        case dict():
            return ", ".join(f"{key}: {value[key]}" for key in sorted(value, key=_naturally)) or "none"
        case list() | tuple():
            items = list(map(str, value))
            if name in _SETS:
                items.sort(key=_naturally)
            elif name == "tile_order":  # only the loops of one tile are in an order
                items.sort(key=lambda loop: _naturally(loop.rpartition("_")[0]))
            return ", ".join(items) or "none"
        case bool():
            return "yes" if value else "no"
    return "default" if value is None else str(value)


def _naturally(name: str) -> list[str]:
    """So that k2 comes before k10."""
    return [part.rjust(8, "0") if part.isdigit() else part for part in re.split(r"(\d+)", name)]
