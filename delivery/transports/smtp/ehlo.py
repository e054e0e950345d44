"""The default EHLO name. RFC 5321, section 4.1.4, requires a fully qualified domain name or an address literal."""

import re
import socket
from typing import Any, override

import aiosmtplib

_DOMAIN_PATTERN = re.compile(r"((?!-)[a-z0-9-]{1,63}(?<!-)\.)+[a-z][a-z0-9-]{0,62}(?<!-)", re.IGNORECASE | re.ASCII)
_LOCAL_SUFFIXES = (".local", ".localdomain", ".localhost")


def choose_ehlo_name(host_name: str, local_address: str) -> str:
    """Return `host_name` if it is fully qualified, or else the literal of the IP address `local_address`."""
    if _DOMAIN_PATTERN.fullmatch(host_name) and not host_name.lower().endswith(_LOCAL_SUFFIXES):
        return host_name
    address, _, _zone_id = local_address.partition("%")
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


class DefaultEhloClient(aiosmtplib.SMTP):
    """Chooses its EHLO name once it is connected, because the local address is unknown until then."""

    @override
    async def ehlo(self, **options: Any) -> aiosmtplib.SMTPResponse:
        if socket_name := self.get_transport_info("sockname"):
            self.local_hostname = choose_ehlo_name(socket.gethostname(), socket_name[0])
        return await super().ehlo(**options)
