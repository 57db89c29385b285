"""Child processes that end with their parent, however it ends.

The child's standard input is a pipe that nobody writes to. The kernel closes it when the parent dies.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable


def spawn(module: str, *arguments: str, **environment: str) -> subprocess.Popen[bytes]:
    """Runs a module in a process group of its own, so that Ctrl-C reaches only the parent."""
    return subprocess.Popen(
        # -P: a folder called `workers` or `tuner` in the current directory is not ours.
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env=os.environ | environment,
        start_new_session=True,
    )


def when_parent_ends(action: Callable[[], object]) -> None:
    """To be called by a module that was started with `spawn`."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        action()

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
