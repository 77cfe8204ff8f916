"""Stands in for a scoring service: python scorer.py"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Scorer(ThreadingHTTPServer):
    request_queue_size = 100

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.url, self.calls, self.is_down = f"http://127.0.0.1:{self.server_port}", 0, False


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls += 1
        self.send_response(503 if self.server.is_down else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"score": 0.95 if "casino" in self.path else 0.1}).encode())


if __name__ == "__main__":
    Scorer(8090).serve_forever()
