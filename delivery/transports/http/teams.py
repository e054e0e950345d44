"""Microsoft Teams, through a workflow's webhook or an older connector's."""

import re
from collections.abc import Collection
from typing import override

from msgspec import structs

from delivery.transports.base import SendResult, SendStatus, build_outage_result
from delivery.transports.http.destination import HttpDestinationTransport
from delivery.transports.http.responses import HttpResponse, classify_status

_CONNECTOR_ERROR_PATTERN = re.compile(r"Microsoft Teams endpoint returned HTTP error (\d{3})")
_DISABLED_WORKFLOW_CODE = "WorkflowTriggerIsNotEnabled"


class TeamsTransport(HttpDestinationTransport):
    @override
    def classify_response(self, response: HttpResponse) -> SendResult:
        # A connector reports a failure under the status 200.
        if match := _CONNECTOR_ERROR_PATTERN.search(response.text):
            response = structs.replace(response, status_code=int(match[1]))
        code = response.get_json_string("error", "code")
        if code == _DISABLED_WORKFLOW_CODE:
            return build_outage_result(response.describe(code))
        return classify_status(response, response.describe(code))

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        """Send a GET, because any POST would start the workflow."""
        response = await self.send_probe(self.build_json_request("GET", b""))
        if isinstance(response, SendResult):
            return [response]
        result = self.classify_response(response)
        if response.status_code == 405 or result.status in (SendStatus.ACCEPTED, SendStatus.REJECTED):
            return [SendResult(SendStatus.ACCEPTED, "Teams answers at the URL")]
        return [result]
