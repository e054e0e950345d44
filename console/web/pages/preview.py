"""The preview page: a report as any subscriber would receive it for any period, from the files as they are now."""

from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from fastapi.responses import PlainTextResponse

from console.web.auth import ReadAccess, create_authorized_router
from console.web.pages.mail_viewer import MailPreviewResult, build_download_response, render_page_with_mail
from console.web.parameters import BoundedText, StrictModel
from core.errors import ProjectError
from operations.auth.scoped_context import ScopedContext
from operations.authoring.attachment_content import read_attachment_sheets
from operations.authoring.live_preview import PreviewChoices, compute_files_version
from operations.authoring.preview import MailPreview

router = create_authorized_router("/preview")


class PreviewParameters(StrictModel):
    report: BoundedText = ""
    tenant: BoundedText = ""
    subscriber: BoundedText = ""
    period: BoundedText = ""
    width: Literal["desktop", "phone"] = "desktop"
    theme: Literal["light", "dark"] = "light"
    attachment: int | None = None
    inline: bool = False


PreviewQuery = Annotated[PreviewParameters, Query()]


@router.get("")
def show_preview(request: Request, scoped_context: ReadAccess, parameters: PreviewQuery) -> Response:
    files_version = compute_files_version(scoped_context.context.project)  # first, so that no later edit is missed
    mail, choices, report_ids = None, PreviewChoices(), None
    try:
        with scoped_context.open_current_project() as current_context:
            report_ids = current_context.list_report_ids()
            if parameters.report:
                mail = MailPreviewResult.from_loader(lambda: _load_preview(current_context, parameters))
                choices = current_context.list_preview_choices(
                    parameters.report, tenant_id=parameters.tenant, period=parameters.period
                )
    except ProjectError as error:
        mail = MailPreviewResult(error_message=str(error))
    return render_page_with_mail(
        request,
        "preview.html",
        mail and replace(mail, colour_scheme=parameters.theme),
        status_code=HTTPStatus.BAD_REQUEST if mail and mail.error_message else HTTPStatus.OK,
        parameters=parameters,
        report_ids=report_ids or scoped_context.list_report_ids(),
        choices=choices,
        files_version=files_version,
        read_attachment_sheets=read_attachment_sheets,
    )


@router.get("/version")
def get_files_version(scoped_context: ReadAccess) -> Response:
    return PlainTextResponse(compute_files_version(scoped_context.context.project))


@router.get("/file")
def download_preview_file(scoped_context: ReadAccess, parameters: PreviewQuery) -> Response:
    with scoped_context.open_current_project() as current_context:
        preview = _load_preview(current_context, parameters)
    return build_download_response(preview, parameters.attachment, show_pdf_inline=parameters.inline)


def _load_preview(scoped_context: ScopedContext, parameters: PreviewParameters) -> MailPreview:
    return scoped_context.preview_mail(
        parameters.report, tenant_id=parameters.tenant, subscriber=parameters.subscriber, period=parameters.period
    )
