"""Real proxies, and an origin behind them, on loopback."""

import contextlib
import http.server
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from haltline.local.guarded_process import GuardedProcess
from tests.support.system import free_port
from tests.support.waiting import eventually

CONFIG = Path(__file__).parents[2] / "docs" / "guides" / "config"
HOST = "paste.example.net"


class Origin(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def origin_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Origin) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"needs {name} on the PATH")


@contextlib.contextmanager
def running(command, port, address="127.0.0.1"):
    def listening():
        assert proxy.process.poll() is None, proxy.process.stderr.read()
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    proxy = GuardedProcess(command, stderr=subprocess.PIPE)
    try:
        eventually(listening, command[0])
        yield
    finally:
        proxy.stop(30)  # killed outright, Squid leaves its shared memory behind


@contextlib.contextmanager
def real_squid(address="127.0.0.1"):
    """Its port, and the folder of its logs. It lets through only `HOST`."""
    squid, port = program("squid"), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)  # started as root, Squid becomes another user
        (folder / "hosts").write_text(f"127.0.0.1 {HOST}\n")
        (folder / "squid.conf").write_text(f"""
            http_port {address}:{port}
            hosts_file {folder}/hosts
            dns_nameservers 127.0.0.1
            visible_hostname proxy.test
            pid_filename none
            pinger_enable off
            shutdown_lifetime 0 seconds
            cache_log /dev/null
            acl origin dstdomain -n {HOST}
            http_access allow origin
            http_access deny all
            access_log stdio:{folder}/native.log squid
            access_log stdio:{folder}/combined.log combined
            {(CONFIG / "squid.conf").read_text().replace("/var/log/squid", name)}
        """)
        with running([squid, "-N", "-n", f"t{port}", "-f", str(folder / "squid.conf")], port, address):
            yield port, folder
