"""UDP: what each socket sends and receives. The kernel keeps no counters for it, so these calls are stopped."""

import errno
import fcntl
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from haltline.model.events import Event
from haltline.sensor.run.abi import UDP_FDS
from haltline.sensor.run.addresses import (
    Address,
    cookie_of,
    destination,
    plain,
    read_address,
    resolvers,
    shares_our_network,
)
from haltline.sensor.run.calls import Listener, NotYet, Syscall, copy_fd, copy_socket, signed
from haltline.sensor.run.lookups import Lookups
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.processes import Process, Processes
from haltline.sensor.run.tcp import REPORT_BYTES, REPORT_SECONDS

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_MESSAGE, _MESSAGE_STRIDE = "QI4xQQ", 64  # a msghdr's name and buffers; the size of an mmsghdr
_LONGEST_QUERY = 4096
_ANSWER_SECONDS = 2.0

_Datagram = tuple[Address | None, list[tuple[int, int]]]
"""Where it goes, if the call says, and the address and length of each of its parts."""


@dataclass(slots=True)
class _Flow:
    event: Event
    due: float


class Udp:
    def __init__(self, outbox: Outbox, processes: Processes, listener: Listener) -> None:
        self.lookups = Lookups(outbox)
        self._outbox = outbox
        self._processes = processes
        self._listener = listener
        self._flows: dict[tuple[int, Address], _Flow] = {}

    def handlers(self) -> dict[str, Callable[..., None]]:
        return {
            "socket": self._socket,
            **dict.fromkeys(("dup", "dup2", "dup3"), self._duplicate),
            "write": lambda call, fd, data, size, *_: self.send(call, fd, [(None, [(data, size)])]),
            "writev": lambda call, fd, parts, count, *_: self.send(call, fd, [(None, _parts(call, parts, count))]),
            "sendmsg": lambda call, fd, message, *_: self.send(call, fd, _messages(call, message, 1)),
            "sendmmsg": lambda call, fd, first, count, *_: self.send(call, fd, _messages(call, first, signed(count))),
            "read": lambda call, fd, *_: self._receive(call, fd, 0),
            "recvmsg": lambda call, fd, _message, flags, *_: self._receive(call, fd, flags),
            "recvfrom": lambda call, fd, _data, _size, flags, *_: self._receive(call, fd, flags),
            "recvmmsg": lambda call, fd, _first, _count, flags, *_: self._receive(call, fd, flags),
        }

    def _socket(self, call: Syscall, family: int, kind: int, protocol: int, *_: int) -> None:
        """Make the socket on the caller's behalf, so as to give it one of `UDP_FDS`."""
        family, kind, protocol = signed(family), signed(kind), signed(protocol)
        if family not in _INTERNET or protocol not in (0, socket.IPPROTO_UDP) or not shares_our_network(call.tid):
            return
        pid = self._processes.of(call.tid).pid
        with suppress(OSError), socket.socket(family, kind, protocol) as sock:  # else the caller makes its own
            if free := next((fd for fd in UDP_FDS if not _is_open(pid, fd)), None):
                self._listener.return_fd(call, sock.fileno(), free, kind & os.O_CLOEXEC)

    def _duplicate(self, call: Syscall, fd: int, *_: int) -> None:
        """Writes to the copy will not be stopped, as with a shell's /dev/udp. At least the peer is known."""
        process = self._processes.of(call.tid)
        with copy_socket(process.pid, fd) as sock:
            if sock.family in _INTERNET and sock.type == socket.SOCK_DGRAM:
                ip, port = sock.getpeername()[:2]
                self._outbox.admit()
                self._outbox.emit(
                    {"type": "network", **destination((plain(ip), port)), "protocol": "udp", **process.fields()}
                )

    def send(self, call: Syscall, fd: int, datagrams: list[_Datagram]) -> None:
        process = self._processes.of(call.tid)
        with copy_socket(process.pid, fd) as sock:
            if sock.family not in _INTERNET or sock.type == socket.SOCK_STREAM or not shares_our_network(call.tid):
                return
            self._outbox.admit()
            cookie = cookie_of(sock)
            for address, parts in datagrams:
                peer = address or (plain(sock.getpeername()[0]), sock.getpeername()[1])
                size = sum(length for _, length in parts)
                payload = b"".join(call.read(*part) for part in parts) if size <= _LONGEST_QUERY else b""
                if size < 2**16 and not (self.lookups.sent(process, cookie, peer, payload) and peer in resolvers()):
                    self._count(process, cookie, peer, "bytes_out", size)

    def _receive(self, call: Syscall, fd: int, flags: int) -> None:
        """Look at the next datagram before the caller takes it."""
        process = self._processes.of(call.tid)
        with copy_socket(process.pid, fd) as sock:
            if sock.family not in _INTERNET or sock.type != socket.SOCK_DGRAM or flags & socket.MSG_PEEK:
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
            self._count(process, cookie, peer, "bytes_in", len(payload))

    def _count(self, process: Process, cookie: int, peer: Address, direction: str, size: int) -> None:
        if (flow := self._flows.get((cookie, peer))) is None:
            event = {"type": "network", **destination(peer), "protocol": "udp", "connection": cookie}
            event |= {"bytes_out": 0, "bytes_in": 0, **process.fields()}
            flow = self._flows[cookie, peer] = _Flow(event, time.monotonic() + REPORT_SECONDS)
        flow.event[direction] += size
        if flow.event["bytes_out"] >= REPORT_BYTES:
            self._outbox.emit(self._flows.pop((cookie, peer)).event)

    def due(self) -> float | None:
        return next((flow.due for flow in self._flows.values()), None)

    def tick(self, now: float) -> None:
        while (due := self.due()) is not None and due <= now:
            self._outbox.emit(self._flows.pop(next(iter(self._flows))).event)


def _is_open(pid: int, fd: int) -> bool:
    try:
        os.close(copy_fd(pid, fd))
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        return False
    return True


def _readiness(sock: socket.socket) -> int:
    """Asked without receiving, which would take from the caller an error that is waiting for it."""
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return sum(events for _, events in poll.poll(0))


def _parts(call: Syscall, vector: int, count: int) -> list[tuple[int, int]]:
    flat = call.unpack(f"{2 * min(count, 1024)}Q", vector) if count else ()
    return list(zip(flat[::2], flat[1::2], strict=True))


def _messages(call: Syscall, first: int, count: int) -> list[_Datagram]:
    headers = (call.unpack(_MESSAGE, first + index * _MESSAGE_STRIDE) for index in range(min(count, 1024)))
    return [(read_address(call, name, length), _parts(call, parts, number)) for name, length, parts, number in headers]
