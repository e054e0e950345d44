"""API routes for a delivery's stored mail and its files."""

from typing import Annotated

from fastapi import Query
from msgspec import Struct

from console.web.api.responses import BinaryResponse, TypedJsonResponse
from console.web.auth import ReadAccess, create_authorized_router
from console.web.pages.mail_viewer import build_download_response
from console.web.parameters import NonEmptyText
from console.web.templating import build_url
from operations.auth.scoped_context import ScopedContext

router = create_authorized_router("/api")


class StoredAttachment(Struct, frozen=True, kw_only=True):
    name: str
    size: int
    url: str


class StoredMail(Struct, frozen=True, kw_only=True):
    key: str
    report: str
    tenant: str
    period: str
    subscriber: str
    address: str
    sender: str
    subject: str
    text: str | None
    html: str | None
    attachments: list[StoredAttachment]
    notes: list[str]


@router.get("/deliveries/{key}/mail", operation_id="get_mail")
def get_mail(scoped_context: ReadAccess, key: NonEmptyText) -> TypedJsonResponse[StoredMail]:
    """Return a delivery's mail, without its unsubscribe link. The status is 400 once its content has been deleted."""
    delivery_key = _require_delivery_key(scoped_context, key)
    mail = scoped_context.render_stored_mail(delivery_key)
    download_path = f"/api/deliveries/{delivery_key}/download"
    attachments = [
        StoredAttachment(name=file.name, size=len(file.content), url=build_url(download_path, attachment=number))
        for number, file in enumerate(mail.attachments, start=1)
    ]
    return TypedJsonResponse(
        StoredMail(
            key=delivery_key,
            report=mail.report,
            tenant=mail.tenant,
            period=mail.period,
            subscriber=mail.subscriber,
            address=mail.address,
            sender=mail.sender,
            subject=mail.subject,
            text=mail.text,
            html=mail.html,
            attachments=attachments,
            notes=mail.notes,
        )
    )


@router.get("/deliveries/{key}/download", operation_id="download_mail")
def download_mail(
    scoped_context: ReadAccess,
    key: NonEmptyText,
    attachment_number: Annotated[int | None, Query(alias="attachment", ge=1)] = None,
) -> BinaryResponse:
    """Return one attachment of a delivery's mail, or the whole mail as an `.eml` file."""
    mail = scoped_context.render_stored_mail(_require_delivery_key(scoped_context, key), attachment_number)
    return build_download_response(mail, attachment_number)


def _require_delivery_key(scoped_context: ScopedContext, key: str) -> str:
    """Return the canonical form of `key`. Raises `NotFoundError` if it is unknown or another tenant's."""
    delivery_key = scoped_context.get_delivery_status(key).key
    assert delivery_key
    return delivery_key
