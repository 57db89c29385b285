"""Launches a plan's kernels through CuPy. Each CUDA bundle's model.py holds this very code."""

from collections.abc import Mapping, Sequence
from typing import Any

import cupy


class Launcher:
    """A model on the device: its `RawModule`, its launch plan, its constants, and the memory between kernels.

    Arrays are dense and aligned to 16 bytes, and `memory` holds bytes. Kernels go to the current stream.
    """

    def __init__(self, module: Any, plan: Mapping[str, Any], memory: Any, constants: Sequence[Any]) -> None:
        self._module, self._memory, self._constants = module, memory, constants
        self._run = [self._prepared(launch) for launch in plan["run"]]
        _launch([self._prepared(launch) for launch in plan["setup"]], (), ())

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        _launch(self._run, inputs, outputs)

    def _prepared(self, launch: Mapping[str, Any]) -> tuple[Any, ...]:
        """All that stays the same from call to call."""
        fixed = [self._fixed(role, number) for role, number in launch["arguments"]]
        gaps = [
            (position, role == "outputs", number)
            for position, (role, number) in enumerate(launch["arguments"])
            if role in ("inputs", "outputs")
        ]
        kernel = self._module.get_function(launch["function"])
        return kernel, (launch["grid"],), (launch["block"],), launch["shared_bytes"], fixed, gaps

    def _fixed(self, role: str, number: int) -> Any:
        if role == "memory":
            return self._memory[number:]
        if role == "bound":  # a kernel is given the address alone, so the shape is of no account
            return cupy.ndarray((1,), "uint8", self._module.get_global(f"constant{number}"))
        return self._constants[number] if role == "constants" else None


def _launch(launches: Sequence[tuple[Any, ...]], inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    for kernel, grid, block, shared_bytes, fixed, gaps in launches:
        arguments = fixed.copy()
        for position, is_output, number in gaps:
            arguments[position] = (outputs if is_output else inputs)[number]
        kernel(grid, block, tuple(arguments), shared_mem=shared_bytes)
