"""The part of CuPy that the benchmark uses, on NumPy. Any two events are 2 ms apart."""

from types import SimpleNamespace

import numpy as np

__version__ = "0"


class DeviceArray(np.ndarray):
    def get(self):
        return self.view(np.ndarray)


class Event:
    recorded = done = False

    def record(self):
        self.recorded = True

    def synchronize(self):
        self.done = self.recorded


def _get_elapsed_time(start, end):
    assert start.recorded and end.done
    return 2.0


def asarray(value):
    return value.view(DeviceArray)


def RawKernel(code, name):
    assert f"void {name}(" in code
    return lambda grid, block, args: None


def __getattr__(name):
    return getattr(np, name)


cuda = SimpleNamespace(
    Event=Event,
    get_elapsed_time=_get_elapsed_time,
    runtime=SimpleNamespace(getDeviceProperties=lambda _: {"name": b"Made-up", "l2CacheSize": 50 << 20}),
)
