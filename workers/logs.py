"""The log of a long-running process."""

import logging


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("fusetune").setLevel(logging.INFO)
