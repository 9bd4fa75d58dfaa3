"""A loopback HTTP server that logs its requests and misbehaves on demand."""

import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Call:
    path: str
    query: dict
    headers: dict


@dataclass
class Reply:
    body: object = b""  # bytes, text, or anything that JSON can hold
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang_up_at: float | None = None  # the share of the body sent before the line drops

    @property
    def content(self):
        body = self.body if isinstance(self.body, bytes | str) else json.dumps(self.body)
        return body if isinstance(body, bytes) else body.encode()


def dropped(reply):
    return replace(reply, hang_up_at=0.5)


def cut_short(reply):
    """Half a body, under headers that call it whole."""
    return replace(reply, body=reply.content[: len(reply.content) // 2])


class Server:
    """`fault(call, reply)` may return another reply. `script` holds replies to give first."""

    def __init__(self, answer=None):
        self.answer = answer or self.answer
        self.calls, self.script, self.fault = [], [], None
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.005], daemon=True).start()

    def answer(self, call):
        return Reply("no such page", 404)

    def reply_to(self, call):
        self.calls.append(call)
        reply = self.script.pop(0) if self.script else self.answer(call)
        return (self.fault and self.fault(call, reply)) or reply

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Http(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        call = Call(url.path, dict(parse_qsl(url.query)), dict(self.headers))
        reply = self.server.owner.reply_to(call)
        body = reply.content
        self.send_response(reply.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if reply.hang_up_at is not None:
            body, self.close_connection = body[: int(len(body) * reply.hang_up_at)], True
        self.wfile.write(body)

    def log_message(self, *_):
        pass
