"""An HTTP server on loopback that records the requests it receives."""

import json
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@dataclass
class RecordedRequest:
    path: str
    body: str


class RecordingHttpServer:
    def __init__(self, responder=lambda request: (200, {})):
        self.responder, self.requests = responder, []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = RecordedRequest(
                    self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                )
                server.requests.append(request)
                status, body = server.responder(request)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
