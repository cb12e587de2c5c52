"""A network namespace with no way out, in which documentation addresses lead to the test's own servers.

The sockets are made inside it and served from the test. One of them relays to the API, and can be switched off.
"""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import dns.message
import dns.rrset
import pytest

from tests.sensor.run.tracing import python

UNLISTED, LISTED, RESOLVER, PORT = "203.0.113.9", "198.51.100.7", "192.0.2.53", 8443

_INSIDE = f"""
import socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
for address in ("{UNLISTED}", "{LISTED}", "{RESOLVER}"):
    subprocess.run(["ip", "address", "add", address + "/32", "dev", "lo"], check=True)
subprocess.run(["mount", "--bind", sys.argv[2], "/etc/resolv.conf"], check=True)
made = [socket.create_server(("127.0.0.1", int(sys.argv[1]))), socket.create_server(("", {PORT}))]
for address in (("", {PORT}), ("{RESOLVER}", 53)):
    made.append(socket.socket(type=socket.SOCK_DGRAM))
    made[-1].bind(address)
test = socket.socket(fileno=0)
socket.send_fds(test, [b"ready"], [each.fileno() for each in made])
test.recv(1)
"""


def _serve(work, *arguments):
    def until_closed():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()


class Network:
    def __init__(self, pid, api_port, sockets):
        self.connections = self.received = 0
        self.names = []
        self._pid, self._api_port, self._relayed, self._away = pid, api_port, [], False
        self._lock = threading.Lock()
        for work, sock in zip((self._relay, self._accept, self._drain, self._resolve), sockets, strict=True):
            _serve(work, sock)

    def entering(self, folder):
        return [
            "nsenter",
            f"--target={self._pid}",
            "--user",
            "--preserve-credentials",
            "--net",
            "--mount",
            f"--wdns={folder}",
        ]

    def set_away(self, away):
        self._away = away
        while away and self._relayed:
            with suppress(OSError):
                self._relayed.pop().shutdown(socket.SHUT_RDWR)

    def _relay(self, listener):
        def copy(source, target):
            with source:
                while data := source.recv(2**16):
                    target.sendall(data)
                target.shutdown(socket.SHUT_RDWR)

        while client := listener.accept()[0]:
            if self._away:
                client.close()
                continue
            server = socket.create_connection(("127.0.0.1", self._api_port))
            self._relayed.append(client)
            _serve(copy, client, server)
            _serve(copy, server, client)

    def _accept(self, listener):
        while connection := listener.accept()[0]:
            self.connections += 1
            _serve(self._drain, connection)

    def _drain(self, sock):
        with sock:
            while data := sock.recv(2**20):
                with self._lock:
                    self.received += len(data)

    def _resolve(self, sock):
        while (packet := sock.recvfrom(512))[0]:
            answer = dns.message.make_response(query := dns.message.from_wire(packet[0]))
            (question,) = query.question
            self.names.append(question.name.to_text(omit_final_dot=True))
            if question.rdtype == 1:
                answer.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", UNLISTED))
            sock.sendto(answer.to_wire(), packet[1])


@contextmanager
def private_network(api_port, folder):
    (settings := folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    ours, theirs = socket.socketpair()
    command = ["unshare", "--map-root-user", "--net", "--mount", *python(_INSIDE, api_port, settings)]
    with subprocess.Popen(command, stdin=theirs) as holder, ours:
        theirs.close()
        sockets = [socket.socket(fileno=fd) for fd in socket.recv_fds(ours, 16, 4)[1]]
        if not sockets:
            pytest.skip("needs a network namespace, and `ip`")
        try:
            yield Network(holder.pid, api_port, sockets)
        finally:
            for sock in sockets:
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
                sock.close()
