"""Has Linux tell whether pages of this process were written to, by any means and through any pointer.

A userfaultfd write-protects them, asynchronously: the first write to a page ends its protection inside the kernel,
with no signal and no handler. The PAGEMAP_SCAN request shows which are still protected. Both came with Linux 6.7.
"""

import ctypes
import logging
import mmap
import os
import platform
import re
import struct
from contextlib import suppress
from fcntl import ioctl
from functools import cache
from io import FileIO
from pathlib import Path
from threading import Lock
from weakref import WeakSet

# From <linux/userfaultfd.h>, <linux/fs.h> and <linux/mman.h>.
_USERFAULTFD = {("Linux", "x86_64"): 323, ("Linux", "aarch64"): 282}
_UFFD_USER_MODE_ONLY = 1
_UFFD_API, _UFFD_FEATURE_WP_ASYNC = 0xAA, 1 << 15
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_UFFDIO_REGISTER_MODE_WP, _UFFDIO_WRITEPROTECT_MODE_WP = 2, 1
_PAGEMAP_SCAN = 0xC0606610
_IS_WPALLOWED, _IS_WRITTEN, _IS_FILE, _IS_PRESENT = 1, 2, 4, 8
_MADV_POPULATE_READ, _MADV_POPULATE_WRITE = 22, 23

_SCAN = struct.Struct("12Q")
_libc = ctypes.CDLL(None, use_errno=True)


class Pages:
    """Whole pages, which must stay mapped while they are asked about."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self.is_tracked = False

    def track(self) -> bool:
        """From now on. Returns whether that is possible."""
        self.is_tracked = False
        with suppress(OSError):
            if tracker := _tracker():
                tracker.track(self)
        return self.is_tracked

    def are_unwritten(self) -> bool:
        """True only if they are as they were when `track` returned."""
        try:
            return bool(self.is_tracked and (tracker := _tracker()) and tracker.are_unwritten(self))
        except OSError:
            return False


class _Tracker:
    """One for the process, since a page has one protection, however many `Pages` hold it."""

    def __init__(self) -> None:
        if not (number := _USERFAULTFD.get((platform.system(), platform.machine()))):
            raise OSError("it is for Linux on x86-64 and AArch64")
        self._faults = FileIO(_checked(_libc.syscall(number, os.O_CLOEXEC | _UFFD_USER_MODE_ONLY)))
        self._request(_UFFDIO_API, _UFFD_API, _UFFD_FEATURE_WP_ASYNC, 0)
        self._map = FileIO("/proc/self/pagemap")
        self._found = (ctypes.c_uint64 * 3)()
        self._tracked: WeakSet[Pages] = WeakSet()
        self._lock = Lock()

    def track(self, pages: Pages) -> None:
        if _has_pinned_memory():
            return
        with self._lock:
            self._request(
                _UFFDIO_REGISTER, pages.start, pages.stop - pages.start, _UFFDIO_REGISTER_MODE_WP, 0
            )
            pages.is_tracked = (
                self._are_protected(pages.start, pages.stop, nor=_IS_FILE)
                or self._protect(pages, _MADV_POPULATE_READ)
                # Others can write to a file's pages, and to shared ones. A private mapping can have its own copies.
                or (_is_private(pages) and self._protect(pages, _MADV_POPULATE_WRITE))
            )
            self._tracked.add(pages)

    def are_unwritten(self, pages: Pages) -> bool:
        # To ask whose a page is takes three times as long. A file that is cut short takes back the last one first.
        with self._lock:
            return (
                pages.is_tracked
                and pages in self._tracked
                and self._are_protected(pages.start, pages.stop)
                and self._are_protected(pages.stop - mmap.PAGESIZE, pages.stop, nor=_IS_FILE)
            )

    def close(self) -> None:
        self._faults.close()
        self._map.close()

    def _protect(self, pages: Pages, advice: int) -> bool:
        for other in self._tracked:  # this may hide a write from them
            if other.start < pages.stop and pages.start < other.stop:
                other.is_tracked = False
        size = pages.stop - pages.start
        _checked(_libc.madvise(ctypes.c_void_p(pages.start), ctypes.c_size_t(size), advice))
        self._request(_UFFDIO_WRITEPROTECT, pages.start, size, _UFFDIO_WRITEPROTECT_MODE_WP)
        return self._are_protected(pages.start, pages.stop, nor=_IS_FILE)

    def _are_protected(self, start: int, stop: int, *, nor: int = 0) -> bool:
        """And present, and none in the category `nor`."""
        span, absent = [start, stop], _IS_WRITTEN | nor
        categories = absent, absent | _IS_WPALLOWED | _IS_PRESENT, 0, _IS_PRESENT
        scan = _SCAN.pack(_SCAN.size, 0, *span, 0, ctypes.addressof(self._found), 1, 0, *categories)
        return ioctl(self._map, _PAGEMAP_SCAN, bytearray(scan)) == 1 and self._found[:2] == span

    def _request(self, number: int, *fields: int) -> None:
        ioctl(self._faults, number, struct.pack(f"{len(fields)}Q", *fields))


@cache
def _tracker() -> _Tracker | None:
    try:
        return _Tracker()
    except OSError as error:
        logging.getLogger("fusetune.torch").info(
            "weights are hashed in every call, since userfaultfd cannot track writes here: %s", error
        )
        return None


def _forget_the_parent() -> None:
    """Its descriptors are for its own memory."""
    if _tracker.cache_info().currsize and (tracker := _tracker()):
        tracker.close()
    _tracker.cache_clear()


os.register_at_fork(after_in_child=_forget_the_parent)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _has_pinned_memory() -> bool:
    """RDMA and io_uring write to it past the page tables. Pinning a protected page counts as a write."""
    return bool(re.search(rb"^VmPin:\s+[1-9]", Path("/proc/self/status").read_bytes(), re.MULTILINE))


def _is_private(pages: Pages) -> bool:
    shared = re.findall(rb"^(\w+)-(\w+) ...s", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    return not any(int(start, 16) < pages.stop and pages.start < int(stop, 16) for start, stop in shared)
