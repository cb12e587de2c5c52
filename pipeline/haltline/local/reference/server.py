"""HTTP, on loopback by default, in front of a plain function."""

import json
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from haltline.local.reference.orchestrator import Answer
from haltline.model.errors import explaining_os_errors

_MAX_BODY_BYTES = 2**20


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def serving(
    answer: Callable[[str, str, Mapping[str, str], bytes], Answer], port: int = 0, host: str = "127.0.0.1"
) -> Iterator[str]:
    """Serve `answer(method, path, headers, body)` from other threads, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True  # or each reply waits 40 ms for an acknowledgement

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            length = self.headers.get("Content-Length", "0")
            if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
                return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            headers = {name.lower(): value for name, value in self.headers.items()}
            status, reply = answer(self.command, self.path, headers, self.rfile.read(int(length)))
            content = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            return None

        do_POST = do_GET

        def log_message(self, format: str, *args: object) -> None:
            pass

    with explaining_os_errors(f"cannot listen on {host} port {port}"):
        server = _Server((host, port), Handler)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}"
        finally:
            server.shutdown()
