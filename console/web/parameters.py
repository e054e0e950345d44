"""The parameter types that several routes share, with their limits. An `alias` is a released name."""

from typing import Annotated

from fastapi import Depends, Form, Path, Query
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from operations.plans.manifest import MailWindow
from operations.replay.requeue_rules import ReplayOptions

_MAX_ID = 2**63 - 1

BoundedText = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00]*$")]
NonEmptyText = Annotated[BoundedText, StringConstraints(min_length=1)]
KeyList = Annotated[list[NonEmptyText], Field(max_length=1000)]
FormText = Annotated[BoundedText, Form()]

RunIdPath = Annotated[int, Path(ge=1, le=_MAX_ID)]
SuppressionIdPath = Annotated[int, Path(alias="entry", ge=1, le=_MAX_ID)]

PageCursorQuery = Annotated[int, Query(ge=0, le=_MAX_ID, description="From the `Link` header of the previous page.")]
PageLimitQuery = Annotated[int, Query(ge=1, le=1000, description="The maximum number of items.")]
OptionalRecipientQuery = Annotated[BoundedText, Query(alias="q")]
AllowDuplicateQuery = Annotated[
    bool, Query(alias="again", description="Even if a copy was sent in the last 10 minutes.")
]


async def _collect_filters(
    report: BoundedText = "", tenant: BoundedText = "", period: BoundedText = ""
) -> dict[str, str]:
    return {"report": report, "tenant": tenant, "period": period}


FilterParameters = Annotated[dict[str, str], Depends(_collect_filters)]


async def _build_mail_window(
    offset: Annotated[int, Query(ge=0, le=_MAX_ID, description="How many of the plan's mails to skip.")] = 0,
    limit: Annotated[int, Query(ge=0, le=100_000, description="How many of the plan's mails to list.")] = 100,
) -> MailWindow:
    return MailWindow(offset=offset, limit=limit)


MailWindowQuery = Annotated[MailWindow, Depends(_build_mail_window)]


class StrictModel(BaseModel):
    """Rejects unknown fields, because ignoring a misspelled filter would widen the request's scope."""

    model_config = ConfigDict(extra="forbid")


class PeriodParameters(StrictModel):
    report: NonEmptyText
    period: NonEmptyText = Field(description="A period's label, a date, or a range A..B.")
    tenant: BoundedText = Field("", description="Only this tenant.")


class ReplayParameters(PeriodParameters):
    subscriber: BoundedText = Field("", description="Only this subscriber, by id.")
    rejected: bool = Field(False, description="Also retry addresses that the relay rejected.")
    cancelled: bool = Field(False, description="Also send cancelled deliveries.")

    @property
    def options(self) -> ReplayOptions:
        return ReplayOptions(
            subscriber=self.subscriber or None, include_rejected=self.rejected, include_cancelled=self.cancelled
        )
