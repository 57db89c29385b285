"""One measurement at a time on a device, across processes, users, and containers that share a home."""

import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from tuner.errors import UnavailableError
from tuner.home import private_folder, private_home
from tuner.measure.gpu.devices import query_gpu
from tuner.measure.runner import Runner
from tuner.settings import Settings

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_POLL_SECONDS, _POLLS_PER_REPORT = 0.01, 100


class _Place(NamedTuple):
    stem: Path
    mode: int

    @contextmanager
    def lock(self, name: str, busy: Callable[[int], None]) -> Iterator[None]:
        """`busy` is told how often it has been tried. `filelock` would refuse another user's file in /tmp."""
        descriptor = self._open(f"{self.stem}.{name}")
        try:
            for tries in count(1):
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                busy(tries)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may have it open too
            os.close(descriptor)

    def _open(self, path: str) -> int:
        try:
            with suppress(FileExistsError):
                os.fchmod(
                    descriptor := os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, self.mode), self.mode
                )
                return descriptor
            # Linux may refuse O_CREAT for another user's file in /tmp.
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        except OSError as error:
            raise UnavailableError(f"cannot open the lock {path}: {error.strerror}") from None


@contextmanager
def turn_on(target: str, still_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Whoever waits holds the gate, so a process that has just had its turn cannot jump the queue."""

    def wait(tries: int) -> None:
        time.sleep(_POLL_SECONDS)
        if tries % _POLLS_PER_REPORT == 0:
            still_waiting()

    with ExitStack() as held:
        for place in _places(target):
            with place.lock("gate", wait):
                held.enter_context(place.lock("lock", wait))
        yield


def turn_for_step(
    target: str, still_waiting: Callable[[], None] = lambda: None
) -> AbstractContextManager[None]:
    """For a step that compiles and checks too. A shared GPU stays free meanwhile: its runner takes the turns."""
    return nullcontext() if target == "cuda" and Settings().share_gpu else turn_on(target, still_waiting)


class SharedGpuRunner(Runner):
    """Holds the GPU for one request at a time. Waiting for it is no part of a request's limit."""

    def ask(self, verb: str, limit: float, **arguments: object) -> Any:
        if verb == "run":  # moving and comparing its arrays takes far longer than its kernels
            super().ask("prepare", limit, **arguments)
            self.ask("launch", limit)
            return super().ask("collect", limit)
        if self._child is None:
            self.start()
        with turn_on("cuda"):
            return super().ask(verb, limit, **arguments)


def is_awaited(target: str) -> bool:
    """Whether another process waits for its turn."""

    def give_up(_tries: int) -> None:
        raise TimeoutError

    try:
        for place in _places(target):
            with place.lock("gate", give_up):
                pass
    except TimeoutError:
        return True
    return False


def _places(target: str) -> list[_Place]:
    """The machine's folder comes first, for all alike. It is not TMPDIR, which differs from job to job."""
    device = target if target == "cpu" else _gpu(os.environ.get("CUDA_VISIBLE_DEVICES"))
    modes = {}
    with suppress(UnavailableError):
        modes[private_folder(private_home() / "locks")] = 0o600
    common = Path(os.environ.get("FUSETUNE_LOCK_DIR") or "/tmp").resolve()
    with suppress(OSError):
        common.mkdir(parents=True, exist_ok=True)
    return [
        _Place(folder / f"fusetune-{_machine()}-{device}", mode)
        for folder, mode in ({common: 0o666} | modes).items()
        if os.access(folder, os.W_OK)
    ]


@cache
def _gpu(_visible_devices: str | None) -> str:
    """By its address, since its index differs between processes and containers."""
    return f"cuda-{query_gpu()['pci_bus_id'].lower()}"


@cache
def _machine() -> str:
    """The same in all of a machine's containers, and different on machines that share a home over a network."""
    return _BOOT_ID.read_text()[:8] if _BOOT_ID.exists() else socket.gethostname()
