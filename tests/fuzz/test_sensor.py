"""The bytes that a watched command hands to `haltline run`. Nothing here opens a socket."""

import socket
from types import SimpleNamespace

import dns.message
import dns.rrset
import orjson

from haltline.model.events import validate_event
from haltline.sensor.run.addresses import destination, read_address
from haltline.sensor.run.lookups import Lookups
from tests.fuzz.mutations import generated, mutate_bytes
from tests.fuzz.running import fuzz

PROCESS = SimpleNamespace(fields=lambda: {"pid": 20})
ANSWERS = {"A": "203.0.113.9", "AAAA": "2001:db8::9", "TXT": '"a" "b"', "HTTPS": "1 . alpn=h2 ipv4hint=203.0.113.9"}


def exchange(kind):
    query = dns.message.make_query("a.example.net", kind, use_edns=0, id=7)
    reply = dns.message.make_response(query)
    reply.answer.append(dns.rrset.from_text("a.example.net.", 60, "IN", "CNAME", "b.example.net."))
    reply.answer.append(dns.rrset.from_text("b.example.net.", 60, "IN", kind, ANSWERS[kind]))
    return query.to_wire(), reply.to_wire()


def test_damaged_dns_gives_valid_events_or_none():
    exchanges = [exchange(kind) for kind in ANSWERS]

    def damaged(chance):
        query, reply = chance.choice(exchanges)
        return (mutate_bytes(chance, query), reply) if chance.random() < 0.4 else (query, mutate_bytes(chance, reply))

    def reported(packets):
        events = []
        lookups = Lookups(events.append)
        is_query = lookups.sent(PROCESS, 1, ("192.0.2.53", 53), packets[0], lambda _: None)
        lookups.received(1, packets[1])
        lookups.tick(float("inf"))
        assert len([validate_event(orjson.loads(orjson.dumps({"session_id": "s", **e}))) for e in events]) == is_query
        return is_query

    assert set(fuzz(generated(damaged), reported, 500)) == {True, False}


def test_a_damaged_socket_address_gives_a_valid_event_or_none():
    samples = [
        b"\2\0\1\xbb" + socket.inet_aton("203.0.113.9") + bytes(8),
        b"\n\0\1\xbb" + bytes(4) + socket.inet_pton(socket.AF_INET6, "::ffff:203.0.113.9") + bytes(4),
    ]

    def reported(given):
        raw, length = given
        address = read_address(SimpleNamespace(read=lambda _, size: raw[:size]), 1, length)
        return bool(address and validate_event({"session_id": "s", "type": "network", **destination(address)}))

    lengths = (0, 7, 8, 16, 23, 24, 28, 2**31, 2**32 + 16, 2**64 - 1)
    inputs = generated(lambda chance: (mutate_bytes(chance, chance.choice(samples)), chance.choice(lengths)))
    assert set(fuzz(inputs, reported, 200)) == {True, False}
