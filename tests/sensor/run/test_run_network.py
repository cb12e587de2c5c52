"""What `haltline run` reports of real sockets. Every peer is a server of the test's own, on loopback."""

import socket
import threading
from contextlib import suppress

import dns.message
import dns.rrset
import pytest

from tests.sensor.run.tracing import python, trace, tracing
from tests.support.waiting import eventually


def serve(work):
    threading.Thread(target=work, daemon=True).start()


@pytest.fixture
def sink():
    """A port that reads one connection to its end, after greeting it with 500 bytes."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def work():
            with server.accept()[0] as connection, suppress(ConnectionError):
                connection.sendall(bytes(500))
                while connection.recv(2**16):
                    pass

        serve(work)
        yield server.getsockname()[1]


@pytest.fixture
def datagrams():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        yield server


def total(traced, field):
    return sum(event.get(field, 0) for event in traced.events("network"))


CONNECT = "import socket, sys, time; s = socket.socket(); s.connect(('127.0.0.1', int(sys.argv[1]))); "


def test_a_short_connection_has_its_bytes(sink):
    traced = trace(python(CONNECT + "s.recv(500, socket.MSG_WAITALL); s.sendall(bytes(3000)); s.close()", sink))
    assert total(traced, "bytes_out") == 3000
    assert total(traced, "bytes_in") in (500, 501)
    first = traced.events("network")[0]
    assert (first["ip"], first["port"], first["pid"]) == ("127.0.0.1", sink, traced.events("command")[0]["pid"])
    assert "outcome" not in first


def test_bytes_are_reported_while_the_connection_is_open(sink):
    with tracing(python(CONNECT + "s.sendall(bytes(1_000_000)); time.sleep(300)", sink)) as traced:
        eventually(lambda: total(traced, "bytes_out") == 1_000_000)
        assert not traced.tree.dead(0)
    assert total(traced, "bytes_out") == 1_000_000


def test_a_refused_connection_is_blocked():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code = "import socket, sys; assert socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1])))"
        (event,) = trace(python(code, closed.getsockname()[1])).events("network")
    assert event["outcome"] == "blocked"


def test_a_listener():
    code = "import socket; s = socket.create_server(('127.0.0.1', 0)); s.listen()"
    (event,) = trace(python(code)).events("network")
    assert (event["direction"], event["ip"]) == ("listen", "127.0.0.1")
    assert event["port"] > 0


ASK = "import os, select, socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); "
ASK += "to = ('127.0.0.1', int(sys.argv[1])); query = bytes.fromhex(sys.argv[2]); "
STYLES = {
    "like musl": "s.sendto(query, to); select.select([s], [], []); answer = s.recvmsg(512)[0]",
    "like glibc": "s.connect(to); s.send(query); select.select([s], [], []); answer = s.recvfrom(512)[0]",
    "like Go": "s.connect(to); os.write(s.fileno(), query); answer = os.read(s.fileno(), 512)",
    "in parts": "s.sendmsg([query[:5], query[5:]], [], 0, to); answer = s.recv(512)",
}


@pytest.mark.parametrize("style", STYLES)
def test_a_lookup_comes_with_its_answer(datagrams, style):
    def work():
        wire, client = datagrams.recvfrom(512)
        response = dns.message.make_response(dns.message.from_wire(wire))
        response.answer.append(dns.rrset.from_text("files.example.test.", 60, "IN", "A", "192.0.2.7"))
        datagrams.sendto(response.to_wire(), client)

    serve(work)
    query = dns.message.make_query("files.example.test", "A").to_wire().hex()
    code = ASK + STYLES[style] + "; assert answer.endswith(bytes([192, 0, 2, 7]))"
    event = trace(python(code, datagrams.getsockname()[1], query)).events("dns")[-1]
    assert (event["query"], event["record_type"], event["answers"]) == ("files.example.test", "A", ["192.0.2.7"])


def test_a_lookup_that_nobody_answers_is_reported_all_the_same(datagrams):
    query = dns.message.make_query("a" * 60 + ".example.test", "TXT").to_wire().hex()
    with tracing(python(ASK + "s.sendto(query, to); s.recv(512)", datagrams.getsockname()[1], query)) as traced:
        (event,) = eventually(lambda: traced.events("dns"))
    assert event["query"] == "a" * 60 + ".example.test"


def test_other_datagrams_are_counted(datagrams):
    code = ASK + "[s.sendto(query * 500, to) for _ in range(3)]"
    traced = trace(python(code, datagrams.getsockname()[1], "0001"))
    assert total(traced, "bytes_out") == 3000
    assert not traced.events("dns")


def test_a_shells_datagram_shows_its_peer(datagrams):
    port = datagrams.getsockname()[1]
    events = trace(["bash", "-c", f"echo hello > /dev/udp/127.0.0.1/{port}"]).events("network")
    assert {(event["protocol"], event["port"]) for event in events} == {("udp", port)}
    assert datagrams.recv(100) == b"hello\n"


def test_what_left_before_a_secret_was_read_is_reported_before_it(sink, tmp_path):
    (tmp_path / ".netrc").write_text("made up")
    code = CONNECT + "s.sendall(bytes(3000)); s.recv(500); open(sys.argv[2])"
    events = trace(python(code, sink, tmp_path / ".netrc")).events()
    read = next(index for index, event in enumerate(events) if event["type"] == "file")
    assert sum(event.get("bytes_out", 0) for event in events[:read]) == 3000
