"""The kernel's own counters for TCP sockets, read through sock_diag as `ss` reads them.

Holding a copy of each socket would be simpler, but then its owner's `close` would neither end the connection nor take
it out of an epoll set.
"""

import socket
import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_DESTROYED_GROUPS = 0b101  # TCP over IPv4 and IPv6
_INFO = 2
_OPEN_STATES = sum(1 << state for state in (1, 4, 5, 8, 9, 11))
_GOT_FIN = (8, 9, 11)
_HEADER = struct.Struct("IH10x")
_SOCKET = struct.Struct("xB2x2s38xII20x")
_TCP_INFO = struct.Struct("120xQQ16xI44xQQ")
_OWN_TCP_INFO = struct.Struct("128xQ8xI52xQQ")


class Counters(NamedTuple):
    cookie: int
    local_port: int
    connected: bool
    sent: int
    received: int
    """May count the peer's FIN as a byte, once the socket is closed."""


class Diagnostics:
    def __init__(self) -> None:
        self._queries = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG)
        self._notices = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _SOCK_DIAG)
        self._notices.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        self._notices.bind((0, _DESTROYED_GROUPS))
        self.fd = self._notices.fileno()

    def open_sockets(self, family: int, wanted: Container[int]) -> list[Counters]:
        request = struct.pack("IHH8xBBBxI48x", 72, _BY_FAMILY, _DUMP, family, socket.IPPROTO_TCP, _INFO, _OPEN_STATES)
        self._queries.send(request)
        found: list[Counters] = []
        while True:
            for kind, body in _messages(self._queries.recv(2**16)):
                if kind != _BY_FAMILY:
                    if error := -struct.unpack_from("i", body)[0]:
                        raise OSError(error, "the kernel has no tcp_diag")
                    return found
                if counters := _counters(body, wanted):
                    found.append(counters)

    def destroyed(self, wanted: Container[int]) -> Iterator[Counters]:
        """The last counters of sockets that are gone. Raises `OSError` if the kernel had to drop some."""
        for _ in range(1000):  # the whole machine's sockets are announced, and calls are waiting
            try:
                packet = self._notices.recv(2**16)
            except BlockingIOError:
                return
            yield from filter(None, (_counters(body, wanted) for _, body in _messages(packet)))

    def close(self) -> None:
        self._queries.close()
        self._notices.close()


def counters_of(sock: socket.socket) -> Counters:
    """From a copy of the socket itself. Here `sent` includes what is queued, which nothing can call back."""
    received, queued, sent, resent = _OWN_TCP_INFO.unpack(
        sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _OWN_TCP_INFO.size)
    )
    return Counters(0, sock.getsockname()[1], True, sent - resent + queued, received)


def _messages(packet: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(packet):
        length, kind = _HEADER.unpack_from(packet, offset)
        yield kind, packet[offset + _HEADER.size : offset + length]
        offset += length + 3 & ~3


def _counters(body: bytes, wanted: Container[int]) -> Counters | None:
    state, port, low, high = _SOCKET.unpack_from(body)
    if (cookie := high << 32 | low) not in wanted:
        return None
    offset = _SOCKET.size
    while offset < len(body):
        length, kind = struct.unpack_from("HH", body, offset)
        if kind == _INFO:
            acknowledged, received, data_segments, sent, resent = _TCP_INFO.unpack_from(body, offset + 4)
            received = received - (state in _GOT_FIN) if data_segments else 0
            connected = acknowledged > 0  # the SYN is the first byte acknowledged
            return Counters(cookie, int.from_bytes(port, "big"), connected, sent - resent, received)
        offset += length + 3 & ~3
    return None
