"""A uvicorn server that can hand its listening socket over to a successor without dropping a request."""

import asyncio
import socket
from collections.abc import Callable
from typing import override

import uvicorn

_FIRST_REQUEST_TIMEOUT_SECONDS = 2
_HANDOVER_TIMEOUT_SECONDS = 600  # a plan reads the sources within one request


class DrainingServer(uvicorn.Server):
    """If `is_replaced` returns True at shutdown, the server answers the requests of every accepted connection."""

    def __init__(self, config: uvicorn.Config, is_replaced: Callable[[], bool]) -> None:
        super().__init__(config)
        self._is_replaced = is_replaced

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._is_replaced():
            for server in self.servers:
                server.close()  # the successor accepts from now on
            # uvicorn closes every connection that is between requests, even if a request is on its way. So clients
            # first get time to send it, and each response tells its client to reconnect.
            self.server_state.default_headers = [*self.server_state.default_headers, (b"connection", b"close")]
            await asyncio.sleep(_FIRST_REQUEST_TIMEOUT_SECONDS)
            self.config.timeout_graceful_shutdown = _HANDOVER_TIMEOUT_SECONDS
        await super().shutdown(sockets)
