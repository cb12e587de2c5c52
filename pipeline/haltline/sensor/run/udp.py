"""UDP: what each socket sends and receives. The kernel keeps no counters for it, so these calls are stopped."""

import fcntl
import math
import os
import select
import socket
import time
from dataclasses import dataclass
from functools import partial

from haltline.model.events import Event
from haltline.sensor.run.addresses import INTERNET, Address, contact, cookie_of, is_local, peer_of, plain, resolvers
from haltline.sensor.run.calls import NotYet, Syscall, copy_socket
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.lookups import Lookups
from haltline.sensor.run.processes import Process, Processes
from haltline.sensor.run.tcp import REPORT_BYTES, REPORT_SECONDS

_LONGEST_QUERY = 4096
_ANSWER_SECONDS = 2.0

Datagram = tuple[Address | None, list[tuple[int, int]]]
"""Where it goes, if the call says, and the address and length of each of its parts."""


@dataclass(slots=True)
class _Flow:
    event: Event
    due: float


class Udp:
    def __init__(self, enforcer: Enforcer, processes: Processes) -> None:
        self.lookups = Lookups(enforcer.report)
        self._enforcer = enforcer
        self._processes = processes
        self._flows: dict[tuple[int, Address], _Flow] = {}

    def duplicate(self, call: Syscall, fd: int, *_: int) -> None:
        """Writes to the copy will not be stopped, as with a shell's /dev/udp. So the copy counts as a send."""
        process = self._processes.of(call.tid)
        with copy_socket(process.pid, fd) as sock:
            if sock.family in INTERNET and sock.type == socket.SOCK_DGRAM:
                self._enforcer.check(call, event := contact(process, sock, peer_of(sock)))
                self._enforcer.record(call, event)

    def send(self, call: Syscall, process: Process, sock: socket.socket, datagrams: list[Datagram]) -> None:
        """Nothing is counted until every datagram of the call may leave."""
        self._enforcer.admit()
        cookie, permit = cookie_of(sock), partial(self._permit, call)
        leaving = []
        for address, parts in datagrams:
            peer, size = address or peer_of(sock), sum(length for _, length in parts)
            readable = size <= _LONGEST_QUERY and all(start for start, _ in parts)
            payload = b"".join(call.read(*part) for part in parts) if readable else b""
            if not (self.lookups.sent(process, cookie, peer, payload, permit) and peer in resolvers()):
                if not is_local(peer) or (cookie, peer) not in self._flows:
                    permit(contact(process, sock, peer))
                leaving.append((peer, min(size, 2**16)))
        for peer, size in leaving:
            self._count(process, sock, peer, "bytes_out", size)

    def catch_up(self) -> None:
        self.lookups.tick(math.inf)
        self.tick(math.inf)

    def _permit(self, call: Syscall, event: Event) -> None:
        self._enforcer.check(call, event)
        self._enforcer.record_if_held(call, event)

    def receive(self, call: Syscall, fd: int, flags: int) -> None:
        """Look at the next datagram before the caller takes it."""
        process = self._processes.of(call.tid)
        with copy_socket(process.pid, fd) as sock:
            if sock.family not in INTERNET or sock.type != socket.SOCK_DGRAM or flags & socket.MSG_PEEK:
                return
            cookie = cookie_of(sock)
            asked = cookie in self.lookups.sockets
            if (readiness := _readiness(sock)) != select.POLLIN:
                waits = not (flags & socket.MSG_DONTWAIT or fcntl.fcntl(sock, fcntl.F_GETFL) & os.O_NONBLOCK)
                if asked and waits and not readiness and time.monotonic() - call.since < _ANSWER_SECONDS:
                    raise NotYet
                return
            payload, (ip, port, *_) = sock.recvfrom(2**16, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            if asked:
                self.lookups.received(cookie, payload)
            if (cookie, peer := (plain(ip), port)) in self._flows:
                self._count(process, sock, peer, "bytes_in", len(payload))

    def _count(self, process: Process, sock: socket.socket, peer: Address, direction: str, size: int) -> None:
        cookie = cookie_of(sock)
        if (flow := self._flows.get((cookie, peer))) is None:
            event = contact(process, sock, peer) | {"bytes_out": 0, "bytes_in": 0, "gated": True}
            flow = self._flows[cookie, peer] = _Flow(event, time.monotonic() + REPORT_SECONDS)
        flow.event[direction] += size
        if flow.event["bytes_out"] >= REPORT_BYTES:
            self._enforcer.report(self._flows.pop((cookie, peer)).event)

    def due(self) -> float | None:
        return next((flow.due for flow in self._flows.values()), None)

    def tick(self, now: float) -> None:
        while (due := self.due()) is not None and due <= now:
            self._enforcer.report(self._flows.pop(next(iter(self._flows))).event)


def _readiness(sock: socket.socket) -> int:
    """Asked without receiving, which would take from the caller an error that is waiting for it."""
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return sum(events for _, events in poll.poll(0))
