"""Everything that is chosen, rather than derived, when a kernel is lowered."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import ceil

from pydantic import BaseModel, ConfigDict

from tuner.graph.index import Axis
from tuner.graph.reduction import Sharing, Steps
from tuner.target.device import WARP


class Unschedulable(Exception):
    """This schedule cannot be applied to this kernel, or would give an absurd amount of code."""


class WarpTiling(BaseModel):
    """How a GPU's block computes part of a matrix. Each warp's share is a multiple of 16 both ways."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rows: int
    columns: int
    terms: int
    """That one step of a product takes, a multiple of 16."""
    warps_down: int
    warps_across: int
    buffers: int
    """Of each tile in shared memory. All but one are being filled."""
    tensor_cores: tuple[str, ...] = ()
    """The types of the operands that they multiply."""
    swizzled: bool = False
    """Whether tiles avoid bank conflicts by swizzling, where they can, and not by padding."""
    in_groups: bool = False
    """Whether each four warps multiply halves together. They stand in one column, and tiles are swizzled."""
    skips: bool = False
    """Whether an online softmax skips the blocks that a constant mask removes."""

    @property
    def threads(self) -> int:
        return WARP * self.warps_down * self.warps_across


class Schedule(BaseModel):
    """Replays to the same source. Output axes are named `i0`…, those of tiles and reductions `k0`…"""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rewrites: tuple[str, ...] = ()
    """Which form of the kernel runs. Every other field is about that form."""
    order: tuple[str, ...] = ()
    """Of the output loops, outermost first."""
    blocks: dict[str, int] = {}
    """How much of each output axis one task covers. The rest are covered whole."""
    sharing: Sharing = "serial"
    """How tasks, or the parts of a split reduction, are dealt to threads."""
    parts: int = 1
    """If more than one, threads share the outermost reductions in place of the outputs."""
    vectors: tuple[str, ...] = ()
    """The axes that run along the lanes of a vector."""
    unroll: dict[str, int] = {}
    """The register tile: how many steps of each axis are computed side by side."""
    tiles: dict[str, int] = {}
    """The stages and inputs kept in scratch, each with the number of loops that it sits in."""
    tile_order: tuple[str, ...] = ()
    """Of the loops of the tiles that hold products. Those of `t3` are named `t3_i0`…"""
    sweeps: dict[str, int] = {}
    """The tiles whose reduction runs outermost, each with the length of its blocks."""
    packed: tuple[str, ...] = ()
    """The constants that are copied at load time, into the order in which they are read."""
    peel: bool = True
    """Whether loops are cut where a guard changes, so that no piece tests it."""
    stream: bool = False
    """Whether final outputs are stored past the caches."""
    prefetch: int = 0
    """How many rows ahead the inputs are asked for, if any."""
    weights_ahead: int = 0
    """How many bytes ahead a reduction asks for the weights that it streams, if any."""

    # For a GPU:
    lanes: int | None = None
    """Elements in a thread's vector, if not the device's usual number."""
    team: int = 1
    """The threads that work on one task: part of a warp, or a whole block."""
    interleave: int = 1
    """If more than one, a block is so many teams, and neighbouring threads are in different ones."""
    shared: tuple[str, ...] = ()
    """The axes whose steps a team's threads take in turn. Of several in one nest, the last varies fastest."""
    pad: bool = False
    """Whether the rows of a tile are one step further apart, so that its columns lie in different banks."""
    block_threads: int = 1
    most_blocks: int = 1
    """If there are more tasks than these blocks have teams, each team takes several."""
    warps: WarpTiling | None = None
    """For products in fragments. A team is then a block, and the fields for loops and tiles have no effect."""

    @property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @property
    def units(self) -> tuple[tuple[str, ...], bool] | None:
        """What multiplies its fragments, if it has any."""
        return (self.warps.tensor_cores, self.warps.in_groups) if self.warps else None

    @property
    def splits_floats(self) -> bool:
        """Whether tensor cores take float32 operands in two parts, which is not the computation as written."""
        return self.warps is not None and "float32" in self.warps.tensor_cores

    def __hash__(self) -> int:
        return hash(self.text)

    def with_(self, **changes: object) -> "Schedule":
        return Schedule.model_validate(dict(self) | changes)

    def renamed(self, tensors: Mapping[str, str]) -> "Schedule":
        """With other names for these tensors, and for the loops of their tiles. What had those names is dropped."""
        taken = set(tensors.values()) - tensors.keys()

        def new(names: Iterable[str]) -> dict[str, str]:
            parts = {name: re.split(r"(?=_i\d+$)", name) for name in names}
            return {
                name: "".join([tensors.get(owner, owner), *loop])
                for name, (owner, *loop) in parts.items()
                if owner not in taken
            }

        lists = {
            f: tuple(new(getattr(self, f)).values()) for f in ("vectors", "shared", "tile_order", "packed")
        }
        maps = {
            field: {name: getattr(self, field)[old] for old, name in new(getattr(self, field)).items()}
            for field in ("unroll", "tiles", "sweeps")
        }
        return self.with_(**lists, **maps)

    def running(
        self, *, vector: str | None = None, shared: Sequence[str] = (), unroll: Mapping[str, int] = {}
    ) -> "Schedule":
        """With the steps of more loops."""
        return self.with_(
            vectors=(*self.vectors, *filter(None, [vector])),
            shared=(*self.shared, *shared),
            unroll=self.unroll | {name: copies for name, copies in unroll.items() if copies > 1},
        )

    def in_blocks(self, sizes: Mapping[Axis, int]) -> "Schedule":
        return self.with_(blocks={axis.name: size for axis, size in sizes.items() if size < axis.extent})

    def blocks_for(self, tasks: int) -> int:
        """The size of a GPU's grid."""
        return min(ceil(tasks * self.team / self.block_threads), self.most_blocks)

    def packs(self, name: str) -> bool:
        return name in self.packed

    def block_of(self, axis: Axis) -> int:
        return self.blocks.get(axis.name, axis.extent)

    def unroll_of(self, axis: Axis) -> int:
        return self.unroll.get(axis.name, 1)

    def steps(self, axis: Axis, lanes: int) -> Steps:
        """`lanes` is the device's usual number."""
        width = (self.lanes or lanes) if axis.name in self.vectors else 1
        return Steps(width, self.unroll_of(axis), team=self.team if axis.name in self.shared else 1)
