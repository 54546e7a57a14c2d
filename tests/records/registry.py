"""A schema registry on loopback, with only the two lookups that streamdet makes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.requests += 1
        status, body = 200, registry.entries.get(self.path)
        if registry.down:
            status, body = 503, {"error_code": 50301}
        elif self.headers.get("Authorization") != registry.authorization:
            status, body = 401, {"error_code": 401}
        elif body is None:
            ours = self.path.startswith("/schemas/")
            status, body = 404, {"error_code": 40403 if ours else 404}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Registry(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.entries, self.requests = {}, 0
        self.down, self.authorization = False, None

    def add(self, schema_id, schema, **more):
        self.entries[f"/schemas/ids/{schema_id}"] = {"schema": json.dumps(schema), **more}


@contextmanager
def running_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
