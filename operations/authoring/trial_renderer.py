"""Rendering and encoding of mails that are not sent, on every core once that is worth starting processes for."""

import multiprocessing
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache, lru_cache
from itertools import chain
from typing import Self

from msgspec import Struct

from core.cpus import count_usable_cpus
from core.errors import RenderError
from core.routes import get_destination_name
from delivery.message.composer import MessageComposer
from operations.authoring.preview import PLACEHOLDER_DELIVERY_KEY, get_clipping_warning
from reportfan import prioritize_installed_packages, tune_garbage_collector
from reports.models.edition import Edition
from reports.rendering.loading.template_set import TemplateSet
from reports.snapshot.snapshot import Snapshot, Subscriber

_MAX_IN_PROCESS_SECONDS = 1.0  # about what starting the processes costs
_MAX_BATCH_SIZE, _MAX_BATCH_BYTES = 100, 1_000_000
_PENDING_BATCHES_PER_PROCESS = 2

# The pool's initializer runs before a process has imported this module, which is too early.
_tune_garbage_collector_once = cache(tune_garbage_collector)


class TrialResult(Struct, frozen=True, kw_only=True):
    subscriber_id: str
    is_rendered: bool = True
    message_bytes: int = 0
    problem: str | None = None  # the error, or else a warning


class _Batch(Struct, frozen=True, kw_only=True):
    frozen_edition: bytes
    templates: TemplateSet
    mails: list[tuple[Subscriber, list[bytes]]]  # with their content chunks


class TrialRenderer:
    """A context manager that owns the processes, so that all tenants of a report share them."""

    def __init__(self) -> None:
        self._process_count = count_usable_cpus()
        self._in_process_seconds = 0.0
        self._executor: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def render_mails(self, snapshot: Snapshot, subscribers: Iterable[Subscriber]) -> Iterator[TrialResult]:
        """Yield a result for each of `subscribers`, in order. Raise `RenderError` if a mail kills its process."""
        remaining_subscribers = iter(subscribers)
        while self._process_count == 1 or self._in_process_seconds < _MAX_IN_PROCESS_SECONDS:
            if (subscriber := next(remaining_subscribers, None)) is None:
                return
            [batch] = _iter_batches(snapshot, [subscriber], batch_size=1)
            started_at = time.process_time()
            results = _render_batch(batch)
            self._in_process_seconds += time.process_time() - started_at
            yield from results

        # A forked process would share the threads and the connections of the sources.
        self._executor = self._executor or ProcessPoolExecutor(
            self._process_count, multiprocessing.get_context("spawn"), initializer=prioritize_installed_packages
        )
        pending_batch_count = self._process_count * _PENDING_BATCHES_PER_PROCESS
        batch_size = min(_MAX_BATCH_SIZE, max(1, snapshot.subscriber_count // (2 * pending_batch_count)))
        batches = _iter_batches(snapshot, remaining_subscribers, batch_size)
        try:
            yield from chain.from_iterable(
                self._executor.map(_render_batch_in_subprocess, batches, buffersize=pending_batch_count)
            )
        except BrokenExecutor as error:
            tenant_id = snapshot.edition.tenant["id"]
            raise RenderError(f"A process died while it was rendering a mail of the tenant {tenant_id}.") from error


def _iter_batches(snapshot: Snapshot, subscribers: Iterable[Subscriber], batch_size: int) -> Iterator[_Batch]:
    mails, byte_count = [], 0
    for subscriber in subscribers:
        content_chunks = list(snapshot.get_content_chunks(subscriber.owners))
        mails.append((subscriber, content_chunks))
        byte_count += sum(map(len, content_chunks))
        if len(mails) >= batch_size or byte_count >= _MAX_BATCH_BYTES:
            yield _Batch(frozen_edition=snapshot.frozen_edition, templates=snapshot.templates, mails=mails)
            mails, byte_count = [], 0
    if mails:
        yield _Batch(frozen_edition=snapshot.frozen_edition, templates=snapshot.templates, mails=mails)


def _render_batch_in_subprocess(batch: _Batch) -> list[TrialResult]:
    _tune_garbage_collector_once()
    return _render_batch(batch)


def _render_batch(batch: _Batch) -> list[TrialResult]:
    composer = _get_composer(batch.frozen_edition, batch.templates)
    return [_render_mail(composer, subscriber, content_chunks) for subscriber, content_chunks in batch.mails]


def _render_mail(composer: MessageComposer, subscriber: Subscriber, content_chunks: list[bytes]) -> TrialResult:
    try:
        mail = composer.renderer.render_mail(subscriber.id, subscriber.address, subscriber.fields, content_chunks)
    except RenderError as error:
        return TrialResult(subscriber_id=subscriber.id, is_rendered=False, problem=str(error))
    if get_destination_name(subscriber.route):
        return TrialResult(subscriber_id=subscriber.id)
    message = composer.message_builder.build_message(
        mail, PLACEHOLDER_DELIVERY_KEY, subscriber.address, composer.edition.period.due
    )
    return TrialResult(
        subscriber_id=subscriber.id, message_bytes=len(message.content), problem=get_clipping_warning(mail)
    )


@lru_cache(maxsize=1)
def _get_composer(frozen_edition: bytes, templates: TemplateSet) -> MessageComposer:
    return MessageComposer(Edition.from_bytes(frozen_edition), templates)
