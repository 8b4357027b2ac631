"""Stands before the real registry, to watch it and to answer as other registries do."""

import contextlib
import http.client
import http.server
import json
import threading


class Proxy:
    def __init__(self, upstream):
        self.upstream, self.host, self.seen = upstream, None, []
        self.intercept = lambda request: None
        """Returns (status, headers, body) to answer in the registry's place."""

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection(self.upstream)) as connection:
            headers = {name: value for name, value in request.headers.items() if name != "Transfer-Encoding"}
            connection.request(request.command, request.path, request.body, headers)
            response = connection.getresponse()
            return response.status, dict(response.getheaders()), response.read()


class _Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        # As Go's server answers a TLS hello. Only then does an engine try plain HTTP.
        if self.rfile.peek(1).startswith(b"\x16"):
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
        else:
            super().handle()

    def answer(self):
        proxy = self.server.proxy
        self.body = b"".join(self._pieces())
        proxy.seen.append(f"{self.command} {self.path}")
        status, headers, body = proxy.intercept(self) or proxy.forward(self)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def _pieces(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def proxying(upstream):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.proxy = Proxy(upstream)
        server.proxy.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield server.proxy
        finally:
            server.shutdown()
