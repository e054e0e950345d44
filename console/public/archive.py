"""The routes that open reports: the archive, by a sign-in link, and a mail's files, by a download link."""

from html import escape
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import HTMLResponse

from console.public.pages import PRIVACY_HEADERS, PublicSite, normalize_token
from console.public.subscriptions import submit_sign_in_form
from console.web.pages.mail_viewer import build_download_response
from delivery.message.download_links import DOWNLOAD_PATH
from delivery.message.tracking import UNSUBSCRIBE_PATH
from delivery.message.unsubscribe_tokens import UnsubscribeTokenCodec
from ledger.db.schema import get_ledger_secret
from ledger.evidence.suppressions import Recipient
from operations.authoring.preview import MailPreview, render_stored_mail
from operations.subscriber_page.archive import (
    ARCHIVE_PATH,
    ArchiveGrant,
    decode_archive_grant,
    get_archived_mail,
    list_archived_mails,
    require_unexpired,
)
from operations.subscriber_page.downloads import find_download

_PAGE_SIZE = 30
_MAX_PAGE_NUMBER = 100_000
# The frame's sandbox runs no script. A link opens in a new tab, and the page's policy sends no referrer.
_FRAME_HEAD = '<!doctype html><base target="_blank">'

FileNumber = Annotated[int, Path(ge=1)]


def create_archive_router(site: PublicSite) -> APIRouter:
    router, context = APIRouter(prefix=ARCHIVE_PATH), site.context
    page_token_codec = UnsubscribeTokenCodec(context.ledger.read(get_ledger_secret))

    def authenticate(request: Request, token: str) -> tuple[ArchiveGrant, str, str]:
        """Return the unexpired grant, the path of its archive, and the subscriber's time zone."""
        grant = context.ledger.read(decode_archive_grant, normalize_token(token))
        state = site.load_state(request, grant.recipient)
        viewer, archive_url = site.get_viewer(request), site.build_path(ARCHIVE_PATH, normalize_token(token))
        viewer.sign_in_url = archive_url
        require_unexpired(grant, context.ledger.get_current_time())
        viewer.page_url = site.build_path(UNSUBSCRIBE_PATH, page_token_codec.encode_token(grant.recipient))
        return grant, archive_url, state.subscriptions[0].timezone

    @router.api_route("/{token}", methods=["GET", "HEAD"])
    def list_mails(
        request: Request, token: str, page_number: Annotated[int, Query(alias="page", ge=1, le=_MAX_PAGE_NUMBER)] = 1
    ) -> HTMLResponse:
        grant, archive_url, timezone = authenticate(request, token)
        mails = context.ledger.read(
            list_archived_mails, context.project, grant, offset=(page_number - 1) * _PAGE_SIZE, limit=_PAGE_SIZE + 1
        )
        return site.render_page(
            request,
            "archive.html",
            address=grant.address,
            archive_url=archive_url,
            mails=mails[:_PAGE_SIZE],
            page_number=page_number,
            has_next_page=len(mails) > _PAGE_SIZE,
            expires_at=grant.expires_at,
            timezone=timezone,
        )

    @router.post("/{token}")
    def renew_sign_in_link(request: Request, token: str) -> HTMLResponse:
        """An expired token is enough, because the new link is mailed to the subscriber."""
        grant = context.ledger.read(decode_archive_grant, normalize_token(token))
        return submit_sign_in_form(site, request, grant.recipient)

    @router.get("/{token}/{key}")
    def show_mail(request: Request, token: str, key: str) -> HTMLResponse:
        grant, archive_url, _ = authenticate(request, token)
        mail = context.ledger.read(get_archived_mail, context.project, grant, key)
        content = _render_mail(site, mail.key, grant.recipient)
        html = content.html or f'<pre style="white-space:pre-wrap">{escape(content.text or "")}</pre>'
        return site.render_page(
            request,
            "mail.html",
            archive_url=archive_url,
            mail=mail,
            subject=content.subject,
            file_names=[attachment.name for attachment in content.attachments],
            frame_html=_FRAME_HEAD + html,
        )

    @router.get("/{token}/{key}/{number}")
    def download_archived_file(request: Request, token: str, key: str, number: FileNumber) -> Response:
        grant, _, _ = authenticate(request, token)
        mail = context.ledger.read(get_archived_mail, context.project, grant, key)
        return _build_file_response(_render_mail(site, mail.key, grant.recipient), number)

    return router


def create_download_router(site: PublicSite) -> APIRouter:
    router = APIRouter(prefix=DOWNLOAD_PATH)

    @router.api_route("/{token}/{number}", methods=["GET", "HEAD"])
    def download_file(request: Request, token: str, number: FileNumber) -> Response:
        """A link works any number of times, so a mail scanner's visit does not use it up."""
        download = site.context.ledger.read(find_download, normalize_token(token))
        if download.error:
            site.load_state(request, download.recipient)
            raise download.error
        if request.method == "HEAD":
            return Response(headers=PRIVACY_HEADERS, media_type="application/octet-stream")
        return _build_file_response(_render_mail(site, download.key, download.recipient), number)

    return router


def _render_mail(site: PublicSite, key: str, recipient: Recipient) -> MailPreview:
    with site.render_limiter.acquire_slot((recipient.tenant, recipient.address)):
        return render_stored_mail(site.context, key, should_compare_body=False)


def _build_file_response(mail: MailPreview, number: int) -> Response:
    response = build_download_response(mail, number)
    response.headers.update(PRIVACY_HEADERS)
    return response
