"""The loop that answers every stopped call of the tree, and turns those that matter into events."""

import errno
import math
import select
import socket
import time
from typing import Protocol

from haltline.sensor.run.addresses import read_address, shares_our_network
from haltline.sensor.run.calls import Listener, NotYet, Syscall, UnreadableError, copy_socket
from haltline.sensor.run.commands import Commands
from haltline.sensor.run.files import Files
from haltline.sensor.run.outbox import Outbox, RefusedError
from haltline.sensor.run.places import Paths
from haltline.sensor.run.processes import Processes
from haltline.sensor.run.tcp import Tcp
from haltline.sensor.run.tree import Tree
from haltline.sensor.run.udp import Udp

_RETRY_SECONDS, _TICK_SECONDS = 0.005, 0.01
_OUR_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EPERM)
"""Errors that do not mean that the call itself will fail."""


class _Timed(Protocol):
    def due(self) -> float | None: ...
    def tick(self, now: float) -> None: ...


class Tracer:
    def __init__(self, tree: Tree, outbox: Outbox, workspace: str, home: str) -> None:
        self._tree = tree
        self._outbox = outbox
        self._listener = Listener(tree.listener)
        self._processes = Processes()
        self._paths = Paths(tree.pid)
        self._files = Files(outbox, self._processes, self._paths, workspace, home, self._catch_up)
        self._tcp = Tcp(outbox, self._processes)
        self._udp = Udp(outbox, self._processes, self._listener)
        self._timed: list[_Timed] = [self._files.truncations, self._tcp, self._udp.lookups, self._udp]
        self._handlers = Commands(outbox, self._processes, self._paths).handlers()
        self._handlers |= self._files.handlers() | self._udp.handlers()
        self._handlers.update(listen=self._tcp.listen, connect=self._connect, sendto=self._send_to)
        for name in ("chroot", "pivot_root", "mount", "move_mount"):
            self._handlers[name] = self._paths.diverge
        self._held: list[Syscall] = []
        self.counts_bytes = self._tcp.diagnostics is not None

    def run(self) -> None:
        """Return when the tree is dead and all that it did is in the outbox."""
        readers = {self._files.truncations.fd: self._files.truncations.read, self._outbox.answered: self._answered}
        if self._tcp.diagnostics:
            readers[self._tcp.diagnostics.fd] = self._tcp.read
        poll = select.poll()
        for fd in (*readers, self._listener.fd, self._tree.init):  # in this order: a close comes before the next call
            poll.register(fd, select.POLLIN)
        next_tick = 0.0
        idle = False
        while True:
            ready = poll.poll(None if idle else 1000 * (_RETRY_SECONDS if self._held else _TICK_SECONDS))
            for fd, events in ready:
                if fd == self._listener.fd:
                    if not events & select.POLLIN:  # no process has the filter any more
                        poll.unregister(fd)
                    elif call := self._listener.receive():
                        self._handle(call)
                elif fd == self._tree.init:
                    self._finish()
                    return
                else:
                    readers[fd]()
            idle = False
            if (now := time.monotonic()) >= next_tick or not ready:
                next_tick = now + _TICK_SECONDS
                for part in self._timed:
                    part.tick(now)
                self._retry()
                idle = not self._held and all(part.due() is None for part in self._timed)

    def _handle(self, call: Syscall) -> None:
        try:
            if call.tid in self._processes.executing:
                self._processes.of(call.tid)
            self._handlers[call.name](call, *call.args)
        except NotYet:
            self._held.append(call)
            return
        except RefusedError:
            self._listener.refuse(call, errno.EIO)
            return
        except UnreadableError:
            self._outbox.miss()
        except OSError as error:
            if error.errno in _OUR_FAULT:
                self._outbox.miss()
        if not call.answered:
            self._listener.proceed(call)

    def _answered(self) -> None:
        self._outbox.clear_answered()
        self._retry()

    def _retry(self) -> None:
        held, self._held = self._held, []
        for call in held:
            if self._listener.waiting(call):
                self._handle(call)

    def _connect(self, call: Syscall, fd: int, pointer: int, length: int, *_: int) -> None:
        if (address := read_address(call, pointer, length)) and shares_our_network(call.tid):
            process = self._processes.of(call.tid)
            with copy_socket(process.pid, fd) as sock:
                if sock.type == socket.SOCK_STREAM:  # connecting a UDP socket sends nothing
                    self._tcp.connect(process, sock, address)

    def _send_to(self, call: Syscall, fd: int, data: int, size: int, flags: int, pointer: int, length: int) -> None:
        address = read_address(call, pointer, length)
        if flags & socket.MSG_FASTOPEN:
            self._connect(call, fd, pointer, length)
        if address or not pointer:
            self._udp.send(call, fd, [(address, [(data, size)])])

    def _catch_up(self) -> None:
        self._udp.lookups.tick(math.inf)
        self._udp.tick(math.inf)
        self._tcp.catch_up()

    def _finish(self) -> None:
        self._files.truncations.close()
        self._catch_up()
        self._tcp.close()
        self._paths.close()
