"""The log of a long-running process."""

import logging


def log_to_stderr(job_id: str | None = None) -> None:
    """A process that works on one job names it in every record."""
    subject = f"job {job_id}: " if job_id else ""
    logging.basicConfig(format=f"%(asctime)s %(name)s: {subject}%(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.captureWarnings(True)
    logging.getLogger("fusetune").setLevel(logging.INFO)
