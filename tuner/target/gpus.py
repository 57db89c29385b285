"""GPU descriptions, and stand-ins for when only the architecture is known."""

from tuner.target.device import Device, GpuLimits, Roofline

_FLOAT32_LANES = 4
"""In a 16-byte access."""


def describe_gpu(
    name: str,
    arch: str,
    *,
    multiprocessors: int,
    shared_bytes: int,
    l2_bytes: int,
    memory_gb_per_s: float,
    limits: GpuLimits,
) -> Device:
    """The roofline is nominal, and for one multiprocessor. An issue is one warp's instruction."""
    memory = 1000 * memory_gb_per_s / multiprocessors
    return Device(
        target="cuda",
        name=name,
        isa=arch,
        flags=(f"--gpu-architecture={arch}",),
        lanes=_FLOAT32_LANES,
        registers=255,
        l1_bytes=shared_bytes,
        l2_bytes=l2_bytes,
        l3_bytes=l2_bytes,
        threads=multiprocessors,
        limits=limits,
        roofline=Roofline(
            issues_per_us=5000,
            l2_bytes_per_us=2 * memory,
            l3_bytes_per_us=2 * memory,
            memory_bytes_per_us=memory,
            fork_us=2,
        ),
    )


def _nominal(arch: str, multiprocessors: int, shared_kib: int, l2_mib: int, memory_gb_per_s: float) -> Device:
    return describe_gpu(
        f"nominal {arch}",
        arch,
        multiprocessors=multiprocessors,
        shared_bytes=shared_kib << 10,
        l2_bytes=l2_mib << 20,
        memory_gb_per_s=memory_gb_per_s,
        limits=GpuLimits(),
    )


ARCHITECTURES = {  # from the data sheets of the A100 and the H100
    "sm_80": _nominal("sm_80", 108, 164, 40, 1555),
    "sm_90": _nominal("sm_90", 132, 228, 50, 3350),
}
