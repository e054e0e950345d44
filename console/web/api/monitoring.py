"""The endpoints for a load balancer and for Prometheus."""

from fastapi import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from console.web.api.responses import TypedJsonResponse
from console.web.auth import AnonymousAccess, MonitorAccess, create_authorized_router
from operations.monitoring.metrics import MetricsCollector

router = create_authorized_router()


@router.get("/healthz", operation_id="healthz")
def check_readiness(context: AnonymousAccess) -> TypedJsonResponse[dict[str, bool]]:
    """Return 200 if this process can reach the ledger, and 503 if not. It needs no token and reveals nothing else."""
    context.ledger.get_current_time()
    return TypedJsonResponse({"ok": True})


@router.get("/metrics", operation_id="metrics")
def get_metrics(scoped_context: MonitorAccess) -> Response:
    """Return the metrics of the whole fleet, in the Prometheus text format."""
    return Response(generate_latest(MetricsCollector(scoped_context.context)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
