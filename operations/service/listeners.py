"""Listening sockets. The service's parent owns them, so connections queue while a server process is replaced."""

import logging
import socket
from collections.abc import Collection
from dataclasses import dataclass, field

from core.errors import ProjectError

log = logging.getLogger("reportfan.service")


@dataclass(frozen=True, kw_only=True)
class ListenAddress:
    section: str  # of the settings that have `host` and `port`
    host: str
    port: int
    wait_for_port: bool = field(compare=False)  # if binding fails, retry instead of failing


class ListenerPool:
    """One listening socket for each address, which forked children inherit."""

    def __init__(self) -> None:
        self._sockets: dict[ListenAddress, socket.socket] = {}
        self._errors: dict[ListenAddress, str] = {}

    def try_bind(self, address: ListenAddress) -> bool:
        """Bind `address` unless it is bound, and return whether it is. The start of a wait is logged once."""
        if address not in self._sockets:
            try:
                self._sockets[address] = create_listening_socket(address.host, address.port)
            except OSError as error:
                section = address.section
                message = (
                    f"Cannot listen on {address.host} port {address.port} "
                    f"(`{section}.host` and `{section}.port`): {error.strerror}."
                )
                if address.wait_for_port and address not in self._errors:
                    log.warning("waiting for the port", extra={"role": section, "reason": message})
                self._errors[address] = message
        return address in self._sockets

    def get_socket(self, address: ListenAddress) -> socket.socket:
        """Return the socket of `address`. Raises `ProjectError` if `try_bind` has failed."""
        if address not in self._sockets:
            raise ProjectError(self._errors[address])
        return self._sockets[address]

    def close_unused(self, used_addresses: Collection[ListenAddress | None]) -> None:
        """Close this process's descriptor of every socket that is not in `used_addresses`."""
        for address in self._sockets.keys() - used_addresses:
            self._sockets.pop(address).close()


def create_listening_socket(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
