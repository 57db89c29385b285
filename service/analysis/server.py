"""The fork server: it loads the tuner and the cost model once, so that a child is ready in milliseconds.

Its standard input is a socket, on which the API sends one end of a new socket for each child that it wants.
The child writes its pid there, and then speaks `tuner.measure.protocol`.

`multiprocessing` has a fork server too, but that imports from the working folder and outlives a killed parent
for as long as any child does.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

import tuner
from fusetune.service.analysis.verbs import VERBS
from fusetune.workers import lifeline, logs
from tuner.collector import seldom_collecting
from tuner.measure.protocol import serve
from tuner.settings import Settings

_SAMPLE = b"""<ir_version: 9, opset_import: ["": 18]>
sample (float[64, 64] x) => (float[64, 64] y) { a = MatMul(x, x) b = Relu(a) y = Softmax(b) }"""


def _warm_up() -> None:
    with suppress(Exception):  # a child will meet it again, and has a request to tell
        graph = tuner.load_graph(_SAMPLE)
        from tuner.store.database import connect

        engine = connect(Settings().database)
        try:
            tuner.predict(graph)
        finally:
            engine.dispose()  # no connection may cross a fork
    gc.collect()
    gc.freeze()  # or each child's collector would copy the pages that they share


def _be_child(descriptor: int) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(descriptor, 0)
        os.dup2(descriptor, 1)
        os.close(descriptor)
        os.write(1, b"%d\n" % os.getpid())
        with seldom_collecting():  # or the collector would catch up before each answer is sent
            serve(**VERBS)
    finally:
        os._exit(1)


def _main() -> None:
    logs.log_to_stderr()
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that they need no reaping
    orders = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(orders, 1, 1)[1]:
        if os.fork() == 0:
            _be_child(descriptors[0])
        os.close(descriptors[0])
    # The API has gone. A child that is deep in native code would not notice.
    lifeline.kill_session(os.getpid())
    os._exit(0)


if __name__ == "__main__":
    _main()
