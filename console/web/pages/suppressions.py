"""The page of the do-not-mail list."""

from fastapi import Request, Response

from console.web.auth import OperateAccess, ReadAccess, create_authorized_router
from console.web.parameters import FormText, OptionalRecipientQuery, PageCursorQuery, SuppressionIdPath
from console.web.templating import build_redirect, render_page
from operations.queries.pagination import paginate_suppressions

router = create_authorized_router("/suppressions")

_PAGE_SIZE = 50


@router.get("")
def list_suppressions(
    request: Request,
    scoped_context: ReadAccess,
    recipient_query: OptionalRecipientQuery = "",
    after: PageCursorQuery = 0,
) -> Response:
    page = paginate_suppressions(scoped_context, recipient_query, after=after, limit=_PAGE_SIZE)
    return render_page(request, "suppressions.html", recipient_query=recipient_query, page=page)


@router.post("/{entry}/lift")
def lift_suppression(
    scoped_context: OperateAccess, suppression_id: SuppressionIdPath, reason: FormText = ""
) -> Response:
    scoped_context.lift_suppression(suppression_id, reason)
    return build_redirect("/suppressions", "Lifted. What was skipped meanwhile goes only by a replay.")
