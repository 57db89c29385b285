"""Tells when weights have changed, since a model computes with packed copies of them.

PyTorch cannot tell: a tensor's version misses a write through `.data`, an array or a raw address. So their bytes are
hashed. That costs a sixth of a model's time, and so pages are skipped while Linux shows that nothing wrote to them.
"""

import ctypes
from collections.abc import Sequence
from mmap import PAGESIZE

from torch import Tensor
from xxhash import xxh3_128_digest

from tuner.pytorch.pages import Pages

_LEAST_TRACKED = 1 << 16
"""Fewer bytes are hashed as quickly as the kernel is asked."""


class Watch:
    """Of one list of tensors, each of which stays where it is in memory."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._owners: list[int] = []
        self._parts: list[memoryview] = []
        """Those that are always hashed: small tensors, and the ends of others, which share pages with other data."""
        self._interiors: list[tuple[int, _Interior]] = []
        for number, tensor in enumerate(tensors):
            start, stop = _span(tensor)
            first, last = start + -start % PAGESIZE, stop - stop % PAGESIZE
            spans = [(start, stop)]
            if last - first >= _LEAST_TRACKED:
                self._interiors.append((number, _Interior(tensor, first, last)))
                spans = [(start, first), (last, stop)]
            self._parts += [_memory(*span) for span in spans]
            self._owners += [number] * len(spans)
        self._digests = list(map(xxh3_128_digest, self._parts))

    def changed(self, tensors: Sequence[Tensor]) -> list[int]:
        """The positions of those whose bytes are not as in the last call, or as when the watch was made."""
        changed = {number for number, interior in self._interiors if interior.has_changed(tensors[number])}
        before, self._digests = self._digests, list(map(xxh3_128_digest, self._parts))
        if before != self._digests:
            changed.update(
                n for n, old, new in zip(self._owners, before, self._digests, strict=True) if old != new
            )
        return sorted(changed)


class _Interior:
    """The pages that a tensor has to itself."""

    def __init__(self, tensor: Tensor, start: int, stop: int) -> None:
        self._pages, self._memory = Pages(start, stop), _memory(start, stop)
        self._is_trackable, self._digest = True, b""
        self.has_changed(tensor)

    def has_changed(self, tensor: Tensor) -> bool:
        if self._is_trackable:
            if self._pages.are_unwritten():
                return False
            # Before hashing, so that no write falls between the two. A GPU writes to pinned memory unseen.
            self._is_trackable = not tensor.is_pinned() and self._pages.track()
        before, self._digest = self._digest, xxh3_128_digest(self._memory)
        return before != self._digest


def _span(tensor: Tensor) -> tuple[int, int]:
    """Its address, and that of the end of its last element."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (start := tensor.const_data_ptr()), start + (last + 1) * tensor.itemsize


def _memory(start: int, stop: int) -> memoryview:
    return memoryview((ctypes.c_char * (stop - start)).from_address(start))
