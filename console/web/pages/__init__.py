"""The HTML pages of the console."""

from console.web.pages import (
    calendar,
    overview,
    preview,
    replay,
    runs,
    search,
    sign_in,
    subscriptions,
    suppressions,
    unresolved,
)

PAGE_ROUTERS = (
    sign_in.router,
    search.router,
    subscriptions.router,
    calendar.router,
    runs.router,
    replay.router,
    overview.router,
    unresolved.router,
    suppressions.router,
    preview.router,
)
