"""Fake HTTP services on loopback, written from each service's documentation.

Each has the `settings` that send to it, and lists the messages that it accepted in `accepted`.
"""

import email
import json
import time
from base64 import b64decode, b64encode
from binascii import Error as Base64Error
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.utils import getaddresses
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote

from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.relay import ACCEPT_AND_DISCONNECT, ReceivedMail

SECRET = "s3cr3tT0ken"


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    received_at: float


@dataclass
class Response:
    status: int
    body: object = ""  # anything but a string is sent as JSON
    headers: dict = field(default_factory=dict)


class FakeHttpService:
    """Each item of `faults` answers one request: a `Response`, or `ACCEPT_AND_DISCONNECT`."""

    def __init__(self, host="127.0.0.1"):
        self.requests, self.accepted, self.faults = [], [], deque()
        self._host, self._port, self._server = host, 0, None

    def handle_request(self, request):
        raise NotImplementedError

    @property
    def url(self):
        return f"http://{self._host}:{self._port}"

    def start(self, tls_context=None):
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def do_POST(self):
                length = int(self.headers.get("Content-Length", 0))
                request = Request(self.command, self.path, self.headers, self.rfile.read(length), time.monotonic())
                if len(request.body) < length or not (response := service.answer_request(request)):
                    self.close_connection = True
                    return
                body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
                self.send_response(response.status)
                for name, value in (response.headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_OPTIONS = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((self._host, self._port), Handler)
        self._server.socket.listen(128)
        if tls_context:
            self._server.socket = tls_context.wrap_socket(self._server.socket, server_side=True)
        self._port = self._server.server_port
        Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def answer_request(self, request):
        """Return the response, or None to disconnect."""
        self.requests.append(request)
        fault = None
        with suppress(IndexError):
            fault = self.faults.popleft()
        if isinstance(fault, Response):
            return fault
        response = self.handle_request(request)
        return None if fault == ACCEPT_AND_DISCONNECT else response

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def _accept_mail(self, sender, recipients, content):
        self.accepted.append(ReceivedMail(sender, recipients, content, time.monotonic(), 0))


class FakeSesApi(FakeHttpService):
    """Produces the errors that moto does not."""

    def __init__(self):
        super().__init__()
        self.account = {"SendingEnabled": True, "ProductionAccessEnabled": True}

    @property
    def settings(self):
        return {"transport": "ses", "api_url": self.url, "access_key_id": "AKIDFAKE", "secret_access_key": SECRET}

    @staticmethod
    def build_error(status, code, message=""):
        return Response(status, {"message": message}, {"x-amzn-ErrorType": f"{code}:http://internal.test/"})

    def handle_request(self, request):
        if not self._has_valid_signature(request):
            return self.build_error(403, "InvalidSignatureException", "The signature does not match.")
        if (request.method, request.path) == ("GET", "/v2/email/account"):
            return Response(200, self.account)
        assert request.path == "/v2/email/outbound-emails"
        parameters = json.loads(request.body)
        self._accept_mail("", parameters["Destination"]["ToAddresses"], b64decode(parameters["Content"]["Raw"]["Data"]))
        return Response(200, {"MessageId": f"ses-{len(self.accepted)}"})

    def _has_valid_signature(self, request):
        """Sign the request as it arrived, which shows whether the client changed a signed part."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        fields = dict(part.strip(",").split("=") for part in request.headers["Authorization"].split()[1:])
        key_id, _, region, service_name, _ = fields["Credential"].split("/")
        headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
        received = AWSRequest(request.method, self.url + request.path, headers=headers, data=request.body)
        received.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials(key_id, SECRET), "ses", region)
        string_to_sign = signer.string_to_sign(received, signer.canonical_request(received))
        return service_name == "ses" and signer.signature(string_to_sign, received) == fields["Signature"]


class FakeMailgunApi(FakeHttpService):
    domain = "shop.test"

    @property
    def settings(self):
        return {"transport": "mailgun", "api_url": self.url, "api_key": SECRET}

    def handle_request(self, request):
        if request.headers["Authorization"] != "Basic " + b64encode(f"api:{SECRET}".encode()).decode():
            return Response(401, "Forbidden")
        if request.path != f"/v3/{self.domain}/messages.mime":
            return Response(404, {"message": "Domain not found"})
        form = parse_form(request)
        if missing_names := {"to", "message"} - form.keys():
            return Response(400, {"message": f"{max(missing_names)} parameter is missing"})
        self._accept_mail("", [form["to"].decode()], form["message"])
        return Response(200, {"id": f"<mailgun-{len(self.accepted)}@shop.test>", "message": "Queued. Thank you."})


class FakeGraphApi(FakeHttpService):
    """Also serves as the OAuth token endpoint, and as the managed identity endpoint of an App Service."""

    def __init__(self):
        super().__init__()
        self.access_token = "token-1"

    @property
    def settings(self):
        oauth = {"token_url": f"{self.url}/token", "client_id": "app", "client_secret": SECRET}
        return {"transport": "graph", "api_url": self.url, "oauth": oauth}

    @staticmethod
    def build_error(status, code, **headers):
        return Response(status, {"error": {"code": code, "message": "Scripted."}}, headers)

    def answer_request(self, request):
        if request.path.startswith("/identity") or (request.path == "/token" and SECRET.encode() in request.body):
            expiry = {"expires_in": 3600} if request.method == "POST" else {"expires_on": int(time.time()) + 3600}
            return Response(200, {"access_token": self.access_token, "token_type": "Bearer", **expiry})
        if request.path == "/token":
            return Response(401, {"error": "invalid_client"})
        return super().answer_request(request)

    def handle_request(self, request):
        if request.headers["Authorization"] != f"Bearer {self.access_token}":
            return self.build_error(401, "InvalidAuthenticationToken")
        if unquote(request.path) != "/v1.0/users/reports@shop.test/sendMail":
            return self.build_error(404, "ErrorInvalidUser")
        assert request.headers["Content-Type"] == "text/plain"
        try:
            content = b64decode(request.body, validate=True)
        except Base64Error:
            return self.build_error(400, "ErrorMimeContentInvalidBase64String")
        message = email.message_from_bytes(content)
        mailboxes = getaddresses([value for name in ("To", "Cc", "Bcc") for value in message.get_all(name, [])])
        self._accept_mail("reports@shop.test", [address for _, address in mailboxes], content)
        return Response(202, headers={"request-id": f"graph-{len(self.accepted)}"})


class FakeSlack(FakeHttpService):
    @property
    def settings(self):
        return {"type": "slack", "url": f"{self.url}/services/{SECRET}", "rate": "1000/s"}

    def handle_request(self, request):
        if request.path != f"/services/{SECRET}":
            return Response(404, "no_service")
        if not (payload := json.loads(request.body)):
            return Response(400, "no_text")
        self.accepted.append(payload)
        return Response(200, "ok")


class FakeTeams(FakeHttpService):
    @property
    def settings(self):
        return {"type": "teams", "url": f"{self.url}/invoke?sig={SECRET}", "rate": "1000/s"}

    def handle_request(self, request):
        if request.path != f"/invoke?sig={SECRET}":
            return Response(401, {"error": {"code": "AuthorizationFailed", "message": f"Bad URL {request.path}"}})
        if request.method != "POST":
            return Response(400, {"error": {"code": "TriggerRequestMethodNotValid", "message": "Expected POST."}})
        self.accepted.append(json.loads(request.body))
        return Response(202)


class FakeWebhookReceiver(FakeHttpService):
    signing_secret = "whsec_" + b64encode(SECRET.encode() * 3).decode()

    @property
    def settings(self):
        return {"url": f"{self.url}/hooks/{SECRET}", "secret": self.signing_secret}

    def handle_request(self, request):
        if request.method != "POST":
            return Response(405)
        try:
            self.accepted.append(Webhook(self.signing_secret).verify(request.body, dict(request.headers)))
        except WebhookVerificationError:
            return Response(401)
        return Response(204)


def parse_form(request):
    """Return the fields of a multipart/form-data request as bytes."""
    boundary = request.headers.get_param("boundary").encode()
    parts = (part.partition(b"\r\n\r\n") for part in (b"\r\n" + request.body).split(b"\r\n--" + boundary)[1:-1])
    return {header.split(b'name="')[1].split(b'"')[0].decode(): value for header, _, value in parts}


def configure_relay(project, service, **other_settings):
    """Replace the project's SMTP relay with the mail API `service`."""
    project.configure(smtp={"host": None, "port": None, "security": None} | service.settings | other_settings)
