"""The webhook routes. A request gets status 200 only after its evidence is committed to the ledger."""

import logging
from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from msgspec import DecodeError

from console.public.request_body import read_limited_body
from core.errors import NotFoundError, ProjectError
from delivery.evidence.webhooks.base import WebhookAuthenticationError, WebhookTooEarlyError, WebhookUnavailableError
from ledger.evidence.store import IngestResult
from operations.context import AppContext
from operations.evidence.webhooks import ingest_webhook

log = logging.getLogger("reportfan.evidence")

WEBHOOK_PATH = "/webhooks"
MAX_WEBHOOK_BODY_BYTES = 2 * 1024 * 1024


def create_webhook_router(context: AppContext) -> APIRouter:
    router = APIRouter(prefix=WEBHOOK_PATH)

    @router.post("")
    @router.post("/{relay}")
    async def receive_webhook(request: Request) -> dict[IngestResult, int]:
        relay_name = request.path_params.get("relay")
        body = await read_limited_body(request, MAX_WEBHOOK_BODY_BYTES)
        try:
            result_counts = await run_in_threadpool(ingest_webhook, context, relay_name, request.headers, body)
        except (NotFoundError, WebhookTooEarlyError) as error:
            raise HTTPException(error.http_status, str(error)) from None
        except WebhookAuthenticationError as error:
            log.warning("webhook refused", extra={"relay": relay_name, "reason": str(error)})
            raise HTTPException(error.http_status, str(error), {"WWW-Authenticate": 'Basic realm="webhooks"'}) from None
        except (DecodeError, UnicodeError, RecursionError) as error:
            log.warning("webhook not understood", extra={"relay": relay_name, "reason": str(error)})
            raise HTTPException(HTTPStatus.BAD_REQUEST, f"The body is not valid for this webhook: {error}") from None
        except (WebhookUnavailableError, ProjectError) as error:  # `ProjectError`: a secret's file is unreadable
            log.error("webhook cannot be checked", extra={"relay": relay_name, "reason": str(error)})
            detail = "The request cannot be authenticated at present. See the service's log."
            raise HTTPException(WebhookUnavailableError.http_status, detail) from None
        return {result: result_counts[result] for result in IngestResult}

    return router
