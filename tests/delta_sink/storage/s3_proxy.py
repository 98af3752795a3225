"""A proxy in front of MinIO that records requests, and can answer in its place."""

import http.client
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

DROP = "close the connection with no reply"


class S3Proxy(ThreadingHTTPServer):
    """`fault(request)` may return a status and an S3 error code, or `DROP`."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_address[1]}"
        self.fault, self.authorizations = lambda request: None, []
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.authorizations.append(self.headers["Authorization"])
        if (fault := self.server.fault(self)) is DROP:
            return
        if fault:
            status, reply = fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode()
            headers = [("Content-Length", len(reply))]
        else:
            upstream = http.client.HTTPConnection(self.server.upstream.removeprefix("http://"))
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, headers, reply = response.status, response.getheaders(), response.read()
            upstream.close()
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_PUT = do_POST = do_DELETE = do_HEAD = do_GET
