"""The vector instruction sets that kernels are generated for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    name: str
    lanes: int
    registers: int
    features: tuple[str, ...] = ()
    """NumPy's names for what the processor must have."""
    flags: tuple[str, ...] = ()


INSTRUCTION_SETS = (  # best first
    InstructionSet(
        "avx512",
        lanes=16,
        registers=32,
        features=("AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL", "FMA3", "F16C"),
        flags=("-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma", "-mf16c"),
    ),
    InstructionSet(
        "avx2",
        lanes=8,
        registers=16,
        features=("AVX2", "FMA3", "F16C"),
        flags=("-mavx2", "-mfma", "-mf16c"),
    ),
    InstructionSet("neon", lanes=4, registers=32, features=("ASIMD",)),
    InstructionSet("generic", lanes=4, registers=16),
)
