"""An OpenAI-compatible server on loopback, whose answers a test scripts."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers} | body)
        answer = self.server.answers.pop(0)
        with suppress(ConnectionError):
            if callable(answer):
                answer(self)
            elif isinstance(answer, str):
                self.send(200, json.dumps({"choices": [{"message": {"content": answer}}]}))
            else:
                self.send(*answer)

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def silence(handler):
    handler.server.closing.wait(30)


def dribble(handler):
    handler.send(200, "")
    while not handler.server.closing.wait(0.02):
        handler.wfile.write(b" ")


@contextmanager
def serving(*answers):
    """Give each answer in turn: a reply's text, (status, body[, headers]), or a function."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answers, server.requests, server.closing = list(answers), [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
