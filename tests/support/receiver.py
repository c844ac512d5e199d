"""A local receiver for Apprise's `json://` and other HTTP notifications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PASSWORD = "hunter2-secret"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages = []
        self.refusing = set()
        """The paths that answer with an error."""
        self.refusals = 0

    def url(self, path="hook"):
        return f"json://farm:{PASSWORD}@127.0.0.1:{self.server_port}/{path}"

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        refused = self.path in self.server.refusing
        if refused:
            self.server.refusals += 1
        else:
            self.server.messages.append(message | {"path": self.path})
        self.send_response(500 if refused else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
