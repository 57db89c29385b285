"""Times of the API's routes, and the memory that its exports take."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from typing import get_args

import httpx
import psutil

from benchmarks.service.filling import COMMON, RETIRED, UNUSED
from benchmarks.service.processes import Deployment
from tuner.store.queries import DuelSort, TrialSort

Query = dict[str, str]
_GRAPH = Path(__file__).parents[2] / "examples/embedding_bag.json"
_REPEATS, _ROUNDS = 50, 3


def finished_job(deployment: Deployment, client: httpx.Client) -> str:
    if (job := _submit(client).json())["status"] != "done":
        with deployment.running("worker", "--target", "cpu"):
            job = client.get(f"/v1/jobs/{job['id']}", params={"wait": 240}).json()
    if job["status"] != "done":
        raise SystemExit(f"the job is {job['status']}: {job['error']}")
    return str(job["id"])


def repeated_submission_ms(client: httpx.Client) -> float:
    """The median. No worker runs, so each must be done at once."""

    def submit() -> None:
        if (status := _submit(client).json()["status"]) != "done":
            raise SystemExit(f"a repeated submission is {status}")

    return median(_ms(submit) for _ in range(_REPEATS))


def list_times(client: httpx.Client) -> Iterator[tuple[str, Query, float]]:
    """For each route and filter, the median time of the slowest of its sorts, on the first page or the second."""
    oldest = client.get("/v1/trials", params={"sort": "oldest", "limit": 1}).json()["items"][0]
    shared: list[Query] = [
        {},
        *({"device": name} for name in (COMMON, RETIRED, UNUSED)),
        {"since": _days_back(client, 2)},
        {"since": _days_back(client, 50), "until": _days_back(client, 5)},
        {"since": _days_back(client, -2), "target": "cpu"},
        *({"graph": key} for key in ("a", oldest["graph_key"][:8])),
        {"kernel": oldest["kernel_key"][:8], "device": RETIRED},
        *({"operator": name} for name in ("matmul", "gather", "where", "acos")),
        {"operator": "conv2d", "device": RETIRED},
    ]
    of_trials = [
        *({"status": name} for name in ("ok", "crash", "spill")),
        {"status": "wrong", "operator": "gather"},
    ]
    of_fusions = [
        {"verdict": "split"},
        {"kinds": "injective,commReduce"},
        {"kinds": "*,opaque", "verdict": "tie"},
    ]
    routes: list[tuple[str, tuple[str | None, ...], list[Query]]] = [
        ("trials", get_args(TrialSort), shared + of_trials),
        ("fusions", get_args(DuelSort), shared + of_fusions),
        ("models", (None,), [{}, {"target": "cuda"}]),
        ("jobs", (None,), [{}, {"status": "failed"}]),
        ("workers", (None,), [{}]),
    ]
    for route, sorts, filters in routes:
        for query in filters:
            sorted_queries = (query | ({"sort": sort} if sort else {}) for sort in sorts)
            yield route, query, max(_page_ms(client, f"/v1/{route}", each) for each in sorted_queries)


def exports(client: httpx.Client, server: psutil.Process) -> Iterator[tuple[str, int, float, float, float]]:
    """The route, its lines, their MiB, the seconds, and the server's peak resident MiB."""
    for path, days in (("/v1/trials/export", (1, 30)), ("/v1/log/export", (1, 10))):
        for since in days:
            lines, size, peak, start = 0, 0, 0, time.perf_counter()
            with client.stream("GET", path, params={"since": _days_back(client, since)}) as response:
                for chunk in response.raise_for_status().iter_bytes(2**19):
                    lines, size = lines + chunk.count(b"\n"), size + len(chunk)
                    peak = max(peak, server.memory_info().rss)
            yield path, lines, size / 2**20, time.perf_counter() - start, peak / 2**20


def _submit(client: httpx.Client) -> httpx.Response:
    files = {"graph": (_GRAPH.name, _GRAPH.read_bytes())}
    return client.post("/v1/jobs", files=files, data={"budget": 3}).raise_for_status()


def _days_back(client: httpx.Client, days: int) -> str:
    """From the newest copy's date."""
    newest = client.get("/v1/trials", params={"device": COMMON, "limit": 1}).json()["items"][0]["created_at"]
    return str(datetime.fromisoformat(newest).date() - timedelta(days=days - 1))


def _page_ms(client: httpx.Client, path: str, query: Query) -> float:
    cursor = client.get(path, params=query).raise_for_status().json()["next"]

    def median_ms(page: Query) -> float:
        return median(_ms(lambda: client.get(path, params=page).raise_for_status()) for _ in range(_ROUNDS))

    return max(map(median_ms, [query, query | {"cursor": cursor}] if cursor else [query]))


def _ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)
