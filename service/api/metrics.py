"""/metrics"""

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest

router = APIRouter(tags=["health"])

_EXAMPLE = '# HELP fusetune_jobs Jobs in the database\n# TYPE fusetune_jobs gauge\nfusetune_jobs{status="done"} 41.0\n'


def create_registry(engine: sa.Engine) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


@router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {"example": _EXAMPLE}}}}
)
def metrics(request: Request) -> Response:
    """Jobs, the queue, workers, trials and requests, in Prometheus's text format."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
