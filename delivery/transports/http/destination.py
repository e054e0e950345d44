"""The base of the destinations that take JSON at a URL. The URL is a secret, so no result may contain it."""

from typing import override

import httpx2

from config.destinations import DestinationSettings
from delivery.payloads.models import Payload
from delivery.transports.http.base import HttpTransport
from ledger.db.connection import Ledger


class HttpDestinationTransport(HttpTransport[Payload]):
    def __init__(self, destination: DestinationSettings, ledger: Ledger | None) -> None:
        super().__init__(destination)
        self.destination = destination

    @override
    async def load_credentials(self) -> object:
        return self.build_json_request("POST", b"").url

    @override
    async def build_request(self, message: Payload) -> httpx2.Request:
        return self.build_json_request("POST", message.body)

    def build_json_request(self, method: str, body: bytes) -> httpx2.Request:
        headers = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "reportfan"}
        return httpx2.Request(method, self.destination.read_url().geturl(), headers=headers, content=body)
