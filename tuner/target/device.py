"""What the lowering and the cost model may know about a machine."""

import re
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from tuner.target.ids import make_id
from tuner.target.isa import BY_NAME, Extension

CACHE_LINE = 64
WARP = 32
_FAMILY_OF_ZEN_4 = 25
_STATIC_SHARED_BYTES = 4096
"""At most, for the header's exchanges between warps."""
_SLOWEST_FORK_US, _SLOWEST_FORK_US_PER_THREAD = 25, 2
"""Two idle cores fork in about 1 µs. A thread that waits for a core takes a share of a time slice, hundreds of µs."""


def capability_of(isa: str) -> int:
    """0 for all but a GPU's architecture."""
    return int(found[1]) if (found := re.fullmatch(r"sm_([0-9]{2,3})", isa)) else 0


class Roofline(BaseModel):
    """What one core sustains while all are busy. The defaults stand in until a device is probed."""

    model_config = ConfigDict(frozen=True)

    issues_per_us: float = 4000
    """Vector multiply-adds."""
    l2_bytes_per_us: float = 60_000
    l3_bytes_per_us: float = 30_000
    memory_bytes_per_us: float = 12_000
    fork_us: float = 2
    """Starting and joining the threads, or launching a kernel."""

    def is_far_above(self, other: "Roofline") -> bool:
        """Whether the other was probably measured beside busy programs. Those only ever slow a probe down."""
        rates = (name for name in Roofline.model_fields if name != "fork_us")
        return 4 * self.fork_us + 1 < other.fork_us or any(
            getattr(self, n) > 1.5 * getattr(other, n) for n in rates
        )


class GpuLimits(BaseModel):
    model_config = ConfigDict(frozen=True)

    threads_per_block: int = 1024
    threads_per_multiprocessor: int = 2048
    shared_bytes_per_block: int = 48 << 10
    """Without opting in to more."""
    blocks: int = 2**31 - 1
    most_shared_bytes_per_block: int = Field(
        default_factory=lambda limits: limits["shared_bytes_per_block"], exclude=True
    )
    """For a kernel that opts in. A `Device` works it out, so it is no part of a stored description or its key."""

    @property
    def tile_bytes_per_block(self) -> int:
        """The shared memory that the header's exchanges between warps leave."""
        return self.shared_bytes_per_block - _STATIC_SHARED_BYTES

    @property
    def most_tile_bytes_per_block(self) -> int:
        """The same for a kernel that opts in, which launchers do wherever it is needed."""
        return self.most_shared_bytes_per_block - _STATIC_SHARED_BYTES


class Device(BaseModel):
    """A CPU, or a GPU with multiprocessors for cores: its L1 is their shared memory, and its L2 its last cache."""

    model_config = ConfigDict(frozen=True)

    target: str = "cpu"
    name: str
    processor: str = ""
    """A CPU's family and model, or its implementer and part: virtual machines give many CPUs one name."""
    isa: str
    flags: tuple[str, ...]
    """What makes a compiler use `isa`."""
    lanes: int
    """float32 elements in a vector."""
    registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    threads: int
    """Cores in use, or multiprocessors."""
    limits: GpuLimits | None = None
    roofline: Roofline = Roofline()

    @property
    def identity(self) -> str:
        """Times carry over between devices that agree in this."""
        return self.model_dump_json(exclude={"roofline"})

    @property
    def capability(self) -> int:
        """A GPU's compute capability, such as 80 for `sm_80`. A CPU's is 0."""
        return capability_of(self.isa)

    @property
    def has_warpgroups(self) -> bool:
        """Whether its tensor cores take the products of four warps at once. Later ones have other instructions."""
        return self.isa == "sm_90"

    @property
    def extensions(self) -> list[Extension]:
        offered = BY_NAME[self.isa].extensions if self.isa in BY_NAME else ()
        return [extension for extension in offered if extension.flag in self.flags]

    def has(self, primitive: str) -> bool:
        """Whether an extension makes it one instruction."""
        return any(primitive in extension.primitives for extension in self.extensions)

    @property
    def adds_beside_multiplying(self) -> bool:
        """Whether vector additions have units of their own, and there are registers to feed both: from Zen 4 on."""
        family = re.match(r"f(\d+)m", self.processor)
        return self.registers >= 32 and int(family[1] if family else 0) >= _FAMILY_OF_ZEN_4

    @property
    def caches(self) -> tuple[int, int, int]:
        return self.l1_bytes, self.l2_bytes, self.l3_bytes

    @property
    def id(self) -> str:
        """For people and `--device`. It covers every thread count of a CPU."""
        sizes = self.caches if self.target == "cpu" else (*self.caches, self.threads)
        return make_id(self.name, self.processor, sizes, self.isa)

    @property
    def has_plausible_roofline(self) -> bool:
        """False for a CPU that was probed beside busy processes."""
        limit = _SLOWEST_FORK_US + _SLOWEST_FORK_US_PER_THREAD * self.threads
        return self.target != "cpu" or self.roofline.fork_us <= limit

    @field_validator("limits")
    @classmethod
    def _with_opt_in(cls, limits: GpuLimits | None, info: ValidationInfo) -> GpuLimits | None:
        """From 7.0 on, a block may have its multiprocessor's shared memory. From 8.0 on, CUDA reserves 1 KiB."""
        capability = capability_of(info.data.get("isa", ""))
        if limits is None or capability < 70:
            return limits
        most = info.data.get("l1_bytes", 0) - (1024 if capability >= 80 else 0)
        return limits.model_copy(update={"most_shared_bytes_per_block": most})

    @model_serializer(mode="wrap")
    def _without_an_unknown_processor(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The keys of stored and exported devices are hashes of descriptions that may lack the field."""
        return {name: value for name, value in serialize(self).items() if (name, value) != ("processor", "")}
