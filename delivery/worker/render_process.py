"""Composes messages in a subprocess, for those that are slow to render or may have crashed a worker.

The worker's connections and lease are served meanwhile. If the subprocess dies or hangs, the one message that it had
is known to be the cause. Requests and responses are MessagePack frames with a length prefix.
"""

import asyncio
import gc
import signal
import sys
from collections import deque
from contextlib import suppress
from functools import lru_cache
from time import monotonic

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from core.errors import RenderError, ReportfanError
from core.text import sanitize_text
from delivery.message.composer import MessageComposer, MessageRequest
from delivery.message.mime import MimeMessage
from delivery.payloads.composer import compose_payload
from delivery.payloads.models import Payload, PayloadSpec
from reports.models.edition import Edition
from reports.rendering.loading.template_set import TemplateSet

# `python -m` would import `delivery` from `sys.path`, where a user's own package of that name may come first.
_BOOTSTRAP_CODE = (
    "import reportfan; reportfan.prioritize_installed_packages(); "
    f"from {__name__} import serve_requests; serve_requests()"
)
_READY_BYTE = b"!"
_LENGTH_PREFIX_BYTES = 8
_MAX_START_ATTEMPTS = 3
_START_RETRY_DELAY_SECONDS = 1
# The subprocess limits its own CPU time. The longer wall-clock timeout is for one that is blocked.
_WALL_CLOCK_TIMEOUT_FACTOR = 4
_IDLE_TIMEOUT_SECONDS = 60
_GC_ALLOCATION_THRESHOLD = 50_000  # a mail allocates thousands of objects, and hardly any of them form a cycle


class RenderProcessError(ReportfanError):
    """The subprocess died or timed out while it was rendering a message."""


class RenderProcessStartError(ReportfanError):
    """The subprocess exited before it was ready, so no message is the cause."""


class RenderRequest(Struct, frozen=True, kw_only=True):
    # Empty on the pipe if it equals that of the previous request, because shared rows can make it megabytes.
    frozen_edition: bytes
    templates: TemplateSet  # likewise without its files, which can hold images
    message_request: MessageRequest
    timeout_seconds: float
    payload_spec: PayloadSpec | None = None  # set for a destination


class RenderProcess:
    """One subprocess, started on first use and again after a crash. It serves one request at a time."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._last_frozen_edition = b""
        self._last_template_version = ""

    async def compose_message(self, request: RenderRequest) -> MimeMessage | Payload:
        """Return the message, or raise `RenderError`, `RenderProcessError` or `RenderProcessStartError`."""
        process = await self._ensure_process()
        assert process.stdin and process.stdout
        frame = _encode_frame(self._omit_cached_inputs(request))
        try:
            async with asyncio.timeout(request.timeout_seconds * _WALL_CLOCK_TIMEOUT_FACTOR):
                process.stdin.write(frame)
                payload_size = int.from_bytes(await process.stdout.readexactly(_LENGTH_PREFIX_BYTES))
                payload = await process.stdout.readexactly(payload_size)
        except (asyncio.IncompleteReadError, ConnectionError, TimeoutError) as error:
            await self.close()
            if isinstance(error, TimeoutError) or process.returncode == -signal.SIGPROF:
                reason = f"Rendering it took more than {request.timeout_seconds:.0f} seconds."
            else:
                reason = f"Rendering it killed its process (exit status {process.returncode})."
            raise RenderProcessError(reason) from None
        response_type = Payload | str if request.payload_spec else MimeMessage | str
        response: MimeMessage | Payload | str = msgspec.msgpack.decode(payload, type=response_type)
        if isinstance(response, str):
            raise RenderError(response)
        return response

    async def close(self) -> None:
        process, self._process = self._process, None
        self._last_frozen_edition, self._last_template_version = b"", ""
        if process:
            assert process.stdin and process.stdout
            process.stdin.close()
            if not process.stdout.at_eof():
                with suppress(ProcessLookupError):
                    process.kill()
            await process.wait()

    def _omit_cached_inputs(self, request: RenderRequest) -> RenderRequest:
        frozen_edition, templates = request.frozen_edition, request.templates
        if frozen_edition is self._last_frozen_edition:
            request = replace(request, frozen_edition=b"")
        if templates.version == self._last_template_version:
            request = replace(request, templates=TemplateSet(templates.version, {}))
        self._last_frozen_edition, self._last_template_version = frozen_edition, templates.version
        return request

    async def _ensure_process(self) -> asyncio.subprocess.Process:
        """Return the running subprocess, after starting one if there is none."""
        if self._process and self._process.returncode is None:
            return self._process
        await self.close()
        for attempt_index in range(_MAX_START_ATTEMPTS):
            if attempt_index:
                await asyncio.sleep(_START_RETRY_DELAY_SECONDS)
            process = self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", _BOOTSTRAP_CODE),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
            )
            assert process.stdout
            if await process.stdout.read(len(_READY_BYTE)):
                return process
            await self.close()
        raise RenderProcessStartError(
            f"The render process failed to start {_MAX_START_ATTEMPTS} times (exit status {process.returncode})."
        )


class RenderProcessPool:
    """Has a subprocess for each concurrent request. It reuses the latest one, so a trickle of mail needs only one."""

    def __init__(self) -> None:
        self._idle_processes: deque[tuple[float, RenderProcess]] = deque()  # with the time of their last use

    async def compose_message(self, request: RenderRequest) -> MimeMessage | Payload:
        """Do what `RenderProcess.compose_message` does."""
        process = self._idle_processes.pop()[1] if self._idle_processes else RenderProcess()
        try:
            return await process.compose_message(request)
        finally:
            self._idle_processes.append((monotonic(), process))

    async def close_surplus_processes(self) -> None:
        """Until cancelled, close each process that has long been idle, except the last."""
        while True:
            await asyncio.sleep(_IDLE_TIMEOUT_SECONDS)
            while len(self._idle_processes) > 1 and monotonic() - self._idle_processes[0][0] > _IDLE_TIMEOUT_SECONDS:
                await self._idle_processes.popleft()[1].close()

    async def close(self) -> None:
        """Close all processes. No request may be in progress."""
        while self._idle_processes:
            await self._idle_processes.pop()[1].close()


def compose_output(
    composer: MessageComposer, request: MessageRequest, payload_spec: PayloadSpec | None
) -> MimeMessage | Payload:
    """Return a destination's payload if `payload_spec` is set, and otherwise the mail. Raise `RenderError`."""
    return compose_payload(composer, request, payload_spec) if payload_spec else composer.compose_message(request)


def describe_render_error(error: Exception) -> str:
    """Return the message of a `RenderError`, or the type and message of any other exception."""
    return sanitize_text(str(error) if isinstance(error, RenderError) else f"{type(error).__name__}: {error}")


def serve_requests() -> None:
    """Run the subprocess: answer each request on stdin with a message or an error text, until stdin is closed."""
    for stop_signal in (signal.SIGINT, signal.SIGTERM):  # the worker decides when this process ends
        signal.signal(stop_signal, signal.SIG_IGN)
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    stdin, stdout = sys.stdin.buffer, sys.stdout.buffer
    with suppress(BrokenPipeError, msgspec.DecodeError):  # the worker has died
        stdout.write(_READY_BYTE)
        stdout.flush()
        frozen_edition, templates = b"", TemplateSet("", {})
        while payload_size := int.from_bytes(stdin.read(_LENGTH_PREFIX_BYTES)):
            request = msgspec.msgpack.decode(stdin.read(payload_size), type=RenderRequest)
            frozen_edition = request.frozen_edition or frozen_edition
            if request.templates.version != templates.version:
                templates = request.templates
            signal.setitimer(signal.ITIMER_PROF, request.timeout_seconds)
            stdout.write(_encode_frame(_handle_request(request, frozen_edition, templates)))
            stdout.flush()


def _handle_request(
    request: RenderRequest, frozen_edition: bytes, templates: TemplateSet
) -> MimeMessage | Payload | str:
    try:
        return compose_output(_get_composer(frozen_edition, templates), request.message_request, request.payload_spec)
    except Exception as error:
        return describe_render_error(error)


@lru_cache(maxsize=4)
def _get_composer(frozen_edition: bytes, templates: TemplateSet) -> MessageComposer:
    return MessageComposer(Edition.from_bytes(frozen_edition), templates)


def _encode_frame(value: object) -> bytes:
    payload = msgspec.msgpack.encode(value)
    return len(payload).to_bytes(_LENGTH_PREFIX_BYTES) + payload
