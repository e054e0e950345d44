"""Gives claimed jobs what their messages need besides the frozen data, and finds those that must not be sent."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import structs

from config.destinations import DestinationSettings
from config.settings import RelaySettings, Settings
from delivery.message.tracking import TrackingHeaderBuilder
from delivery.payloads.models import PayloadSpec
from delivery.worker.job_errors import handle_render_error
from delivery.worker.jobs import SendJob, UnsendableReason
from ledger.db.connection import Transaction
from ledger.deliveries.queries import HistoryEntry, get_deliveries_by_key, get_delivery_histories
from ledger.evidence.suppressions import Recipient, find_suppressed
from ledger.identifiers import compute_business_key
from ledger.models import DeliveryState, UnsentCause
from ledger.runs.store import Run, get_runs_by_id

type _UnsendableJobs = dict[SendJob, UnsendableReason]

# A job can wait in the worker for some time, so a repeat is sent only well inside the relay's idempotency window.
_USABLE_IDEMPOTENCY_WINDOW_FRACTION = 0.9
_SHARED_DATE_INTERVAL = timedelta(hours=1)

_IDEMPOTENCY_KEY_EXPIRED = UnsendableReason(
    state=DeliveryState.SKIPPED,
    cause=UnsentCause.ATTEMPTS_EXHAUSTED,
    description="The relay no longer remembers its idempotency key.",
)
_DOMAIN_NOT_ALLOWED = UnsendableReason(
    state=DeliveryState.SKIPPED, cause=UnsentCause.BLOCKED, description="Its domain is not in `mail.allow_domains`."
)
_REDIRECTED = UnsendableReason(
    state=DeliveryState.SKIPPED,
    cause=UnsentCause.BLOCKED,
    description="Nothing goes to a destination while `mail.redirect_to` is set.",
)


class MailJobPreparer:
    def __init__(self, relay: RelaySettings, settings: Settings, secret: bytes) -> None:
        self._idempotency_window = relay.idempotency_window or timedelta()
        self._mail_settings = settings.mail
        self._are_links_available = bool(settings.public.url) and not settings.mail.redirect_to
        self._header_builder = TrackingHeaderBuilder(relay, settings, secret)
        self._eml_destinations = {name for name, destination in settings.destinations.items() if destination.eml}

    def prepare_jobs(self, transaction: Transaction, jobs: Sequence[SendJob]) -> _UnsendableJobs:
        """Give each job its tracking headers. Return the reason for each one that must not be sent."""
        oldest_repeatable_date = transaction.now - self._idempotency_window * _USABLE_IDEMPOTENCY_WINDOW_FRACTION
        mail_settings = self._mail_settings
        recipients, unsendable_jobs = {}, {}
        for job in jobs:
            delivery = job.delivery
            try:
                recipient = recipients[job] = _build_recipient(job)
                if delivery.original_date_header and delivery.original_date_header < oldest_repeatable_date:
                    unsendable_jobs[job] = _IDEMPOTENCY_KEY_EXPIRED
                elif mail_settings.allow_domains and mail_settings.is_address_blocked(delivery.address):
                    unsendable_jobs[job] = _DOMAIN_NOT_ALLOWED
                else:
                    self._add_tracking_headers(job, recipient)
            except Exception as error:
                unsendable_jobs[job] = handle_render_error(job, error)
        if self._eml_destinations and (archived_jobs := list(filter(self._is_stored_as_eml, recipients))):
            self._adopt_eml_dates(transaction, archived_jobs)
        return unsendable_jobs | _find_suppressed_jobs(transaction, recipients)

    def _add_tracking_headers(self, job: SendJob, recipient: Recipient) -> None:
        edition = job.render_context.edition
        are_links_allowed = self._are_links_available and edition.attach_as != "file"
        use_links = are_links_allowed and (edition.attach_as == "link" or job.delivery.cause is UnsentCause.SIZE)
        job.can_link_files = are_links_allowed and not use_links
        job.tracking_headers = self._header_builder.build_headers(
            job.delivery.key, recipient, has_page_features=bool(edition.has_page_features), use_download_links=use_links
        )

    def _is_stored_as_eml(self, job: SendJob) -> bool:
        addressing = job.render_context.edition.addressing
        return bool(addressing and not job.delivery.copy and self._eml_destinations.intersection(addressing.deliver_to))

    def _adopt_eml_dates(self, transaction: Transaction, jobs: list[SendJob]) -> None:
        """Give each mail the Date header that its `.eml` gets in the same interval, because either may be sent first.

        A mail at its subscriber's own send time keeps the exact time. So does one whose links expire relative to it.
        """
        runs_by_id = get_runs_by_id(transaction, {job.render_context.run_id for job in jobs})
        for job in jobs:
            run = runs_by_id[job.render_context.run_id]
            if not (run.last_send_at or job.tracking_headers.download_url):
                job.date_header = _compute_shared_date(run, transaction.now)


class DestinationJobPreparer:
    def __init__(self, destination: DestinationSettings, settings: Settings, secret: bytes) -> None:
        self._is_archive = destination.is_archive
        self._is_redirected = bool(settings.mail.redirect_to)
        self._spec = PayloadSpec(
            destination_type=destination.type, path_template=destination.path, includes_eml=destination.eml
        )
        relays = settings.all_relays if destination.is_archive else {}
        self._header_builders = {name: TrackingHeaderBuilder(relay, settings, secret) for name, relay in relays.items()}

    def prepare_jobs(self, transaction: Transaction, jobs: Sequence[SendJob]) -> _UnsendableJobs:
        """Give each job what its payload needs. Return the reason for each one that must not be delivered."""
        if self._is_redirected:
            return dict.fromkeys(jobs, _REDIRECTED)
        runs_by_id = get_runs_by_id(transaction, {job.render_context.run_id for job in jobs})
        recipients, unsendable_jobs = {}, {}
        for job in jobs:
            job.payload_spec, job.date_header = self._spec, _get_frozen_date(runs_by_id[job.render_context.run_id])
            try:
                recipients[job] = _build_recipient(job)
            except Exception as error:
                unsendable_jobs[job] = handle_render_error(job, error)
        if not self._is_archive:
            return unsendable_jobs | _find_suppressed_jobs(transaction, recipients)
        self._adopt_mail_identities(transaction, list(recipients), runs_by_id)
        return unsendable_jobs  # nothing that a subscriber does stops an archive copy

    def _adopt_mail_identities(self, transaction: Transaction, jobs: list[SendJob], runs_by_id: dict[int, Run]) -> None:
        """Give each job the key, Date and tracking headers of its subscriber's mail, if the run has that mail."""
        keys = list(map(_compute_mail_key, jobs))
        mails_by_key = {mail.key: mail for mail in get_deliveries_by_key(transaction, keys)}
        delivery_ids = [*(job.delivery.id for job in jobs), *(mail.id for mail in mails_by_key.values())]
        histories = get_delivery_histories(transaction, delivery_ids)
        for job, key in zip(jobs, keys, strict=True):
            run = runs_by_id[job.render_context.run_id]
            header_builder = self._header_builders.get(run.relay or "")
            if header_builder and (mail := mails_by_key.get(key)):
                sent_attempts = (entry for entry in histories[mail.id] if entry.state != DeliveryState.QUEUED)
                job.date_header = (
                    _find_last_date(histories[job.delivery.id])  # a failed attempt may have stored the `.eml`
                    or _find_last_date(sent_attempts)
                    or _compute_shared_date(run, transaction.now)
                )
                job.payload_spec = structs.replace(
                    self._spec, mail_key=key, mail_route=mail.route, mail_relay=run.relay
                )
                recipient = structs.replace(_build_recipient(job), route=mail.route)
                job.tracking_headers = header_builder.build_headers(
                    key, recipient, has_page_features=bool(job.render_context.edition.has_page_features)
                )


def _build_recipient(job: SendJob) -> Recipient:
    delivery, edition = job.delivery, job.render_context.edition
    return Recipient(
        tenant=str(edition.tenant["id"]),
        report=edition.report,
        subscriber=delivery.subscriber,
        address=delivery.address,
        mandatory=edition.mandatory,
        route=delivery.route,
    )


def _find_suppressed_jobs(transaction: Transaction, recipients: dict[SendJob, Recipient]) -> _UnsendableJobs:
    jobs = list(recipients)
    return {
        jobs[index]: UnsendableReason(state=DeliveryState.SKIPPED, cause=match.cause, description=match.reason)
        for index, match in find_suppressed(transaction, list(recipients.values())).items()
    }


def _get_frozen_date(run: Run) -> datetime:
    return (run.frozen_at or run.due).replace(microsecond=0)


def _compute_shared_date(run: Run, now: datetime) -> datetime:
    """Return the start of the current interval since `run` was frozen, which all workers compute alike."""
    frozen_date = _get_frozen_date(run)
    return frozen_date + max(0, (now - frozen_date) // _SHARED_DATE_INTERVAL) * _SHARED_DATE_INTERVAL


def _find_last_date(entries: Iterable[HistoryEntry]) -> datetime | None:
    return max((entry.date_header for entry in entries if entry.date_header), default=None)


def _compute_mail_key(job: SendJob) -> bytes:
    edition = job.render_context.edition  # a key keeps the ids from before a rename, as an edition does
    tenant_id, subscriber_id = str(edition.tenant["id"]), job.delivery.subscriber
    return compute_business_key(tenant_id, subscriber_id, edition.period.label, edition.report, edition.number)
