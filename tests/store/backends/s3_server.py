"""Moto's S3 on a loopback port, in a process of its own. It can count requests and misbehave."""

import io
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection

KEY, SECRET, TOKEN = "AKIAMADEUPKEY", "made-up-secret", "made-up-session-token"


class Server:
    def __init__(self, port):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"

    @property
    def environment(self):
        """Leaves no client anything to look for elsewhere."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": TOKEN,
            "AWS_METADATA_ENDPOINT": self.endpoint,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.endpoint,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def call(self, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(method, path, body, {"Content-Type": "application/octet-stream"})
            return connection.getresponse().read()
        finally:
            connection.close()

    def make_bucket(self, name):
        self.call("PUT", f"/{name}")
        return f"s3://{name}"

    def requests(self):
        """Those since the last call, each as "METHOD /path"."""
        return json.loads(self.call("GET", "/_requests"))

    def fault(self, kind=None, pattern="", times=1):
        """Spoil the next matches: "deny", "conflict", "lose the reply" or "ignore conditions"."""
        self.call("POST", "/_fault", json.dumps({"kind": kind, "pattern": pattern, "times": times}))


@contextmanager
def running():
    command = [sys.executable, __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Server(int(process.stdout.readline()))
        finally:
            process.kill()


def _serve():
    os.environ["MOTO_DISABLE_GLOBAL_CORS"] = "true"  # a tenth of each request's time
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug import Request, Response
    from werkzeug.serving import WSGIRequestHandler, make_server

    moto, seen, fault = create_backend_app("s3"), [], {"times": 0}
    # S3 checks a write's condition and stores it in one step. Moto takes two.
    one_at_a_time = threading.Lock()

    def answer(request):
        if request.path == "/_requests":
            listed, seen[:] = json.dumps(seen), []
            return Response(listed)
        if request.path == "/_fault":
            fault.update(json.loads(request.data))
            return Response()
        seen.append(line := f"{request.method} {request.path}")
        kind = fault["times"] and re.search(fault["pattern"], line) and fault["kind"]
        fault["times"] -= bool(kind)
        if kind == "deny":
            quoted = f"<Message>Not with {KEY}</Message><Token>{TOKEN}</Token>"
            return Response(f"<Error><Code>AccessDenied</Code>{quoted}</Error>", 403)
        if kind == "conflict":
            return Response("<Error><Code>ConditionalRequestConflict</Code></Error>", 409)
        if kind == "ignore conditions":
            request.environ.pop("HTTP_IF_NONE_MATCH", None)
        reply = Response.from_app(moto, request.environ, buffered=True)
        return Response(status=500) if kind == "lose the reply" else reply

    class Handler(WSGIRequestHandler):
        """Keeps connections open, as S3 does. Werkzeug's own starts a thread for each request."""

        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def run_wsgi(self):
            request = Request(self.make_environ())
            # A client that is frozen in mid-request must not hold up the others.
            request.environ["wsgi.input"] = io.BytesIO(request.get_data())
            with one_at_a_time:
                reply = answer(request)
            chunks, status, headers = reply.get_wsgi_response(request.environ)
            lines = [f"HTTP/1.1 {status}", f"Date: {self.date_time_string()}"]
            lines += [f"{name}: {value}" for name, value in headers]
            self.wfile.write(b"".join(["\r\n".join([*lines, "", ""]).encode("latin-1"), *chunks]))

    server = make_server("127.0.0.1", 0, moto, threaded=True, request_handler=Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()  # ends with the process that started it
    os._exit(0)


if __name__ == "__main__":
    _serve()
