"""A loopback TCP proxy that delays each reply, to simulate a database across a network."""

import asyncio
import multiprocessing
import socket
from contextlib import contextmanager

import uvloop


class _ForwardingProtocol(asyncio.Protocol):
    """Writes what it receives to the transport `target`, after `delay_seconds`."""

    def __init__(self, delay_seconds, target=None):
        self.delay_seconds, self.target = delay_seconds, target
        self.pending_chunks = []

    def data_received(self, data):
        if self.target is None:
            self.pending_chunks.append(data)
        elif self.delay_seconds:
            asyncio.get_running_loop().call_later(self.delay_seconds, self._write_data, data)
        else:
            self._write_data(data)

    def connection_lost(self, _error):
        if self.target:
            asyncio.get_running_loop().call_later(self.delay_seconds, self.target.close)

    def _write_data(self, data):
        if not self.target.is_closing():
            self.target.write(data)


@contextmanager
def run_latency_proxy(server_port, delay_seconds):
    """Yield a loopback port that forwards to `server_port`, and delays the server's data by `delay_seconds`."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.get_context("fork").Process(
            target=lambda: uvloop.run(_serve_proxy(listener, server_port, delay_seconds)), daemon=True
        )
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


async def _serve_proxy(listener, server_port, delay_seconds):
    loop = asyncio.get_running_loop()

    class ClientProtocol(_ForwardingProtocol):
        def connection_made(self, transport):
            self.connect_task = loop.create_task(self.connect_to_server(transport))

        async def connect_to_server(self, client_transport):
            self.target, _ = await loop.create_connection(
                lambda: _ForwardingProtocol(delay_seconds, client_transport), "127.0.0.1", server_port
            )
            self.target.writelines(self.pending_chunks)

    await (await loop.create_server(lambda: ClientProtocol(0), sock=listener)).serve_forever()
