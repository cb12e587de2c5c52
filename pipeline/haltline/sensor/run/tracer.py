"""The loop that answers every stopped call of the tree, and turns those that matter into events."""

import errno
import os
import select
import time
from collections.abc import Callable
from typing import Protocol

from haltline.sensor.hooks.runner import HOOK_CALL
from haltline.sensor.run.calls import CHANGING, Listener, NotYet, RefusedError, Syscall, UnreadableCallError, copy_fd
from haltline.sensor.run.commands import Commands
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.files import Files
from haltline.sensor.run.network import Network
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.paths import Paths
from haltline.sensor.run.processes import Processes
from haltline.sensor.run.reads import Reads
from haltline.sensor.run.routine import Routine
from haltline.sensor.run.shortcuts import CALL, IDLE, OTHER_FD, TICK_SECONDS, Shortcuts
from haltline.sensor.run.tree import CommandTree
from haltline.sensor.undo.keeper import Keeper

_OUR_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EPERM)
"""Errors that do not mean that the call itself will fail."""


class _Timed(Protocol):
    def due(self) -> float | None: ...
    def tick(self, now: float) -> None: ...


class Tracer:
    def __init__(self, tree: CommandTree, outbox: Outbox, enforcer: Enforcer, keeper: Keeper) -> None:
        self._tree = tree
        self._outbox = outbox
        self._enforcer = enforcer
        self._processes = processes = Processes()
        self._paths = paths = Paths(tree.pid)
        self._listener = Listener(tree.listener)
        self._epoll = select.epoll()
        """Makes one descriptor of all but the listener, since `poll` pays for each on every call."""
        self._shortcuts = shortcuts = Shortcuts(tree.listener, self._epoll.fileno(), paths.root)
        self._network = network = Network(enforcer, processes, self._listener)
        self._reads = Reads(shortcuts, enforcer, processes, paths, network.catch_up, network.guard_open_sockets)
        self._routine = Routine(shortcuts, enforcer, outbox, processes, self._reads, keeper)
        self._files = Files(enforcer, processes, paths, self._reads, keeper, shortcuts)
        self._timed: list[_Timed] = [self._files.truncations, network.tcp, network.udp.lookups, network.udp]
        self._timed.append(enforcer.installs)
        self._handlers = Commands(enforcer, processes, paths).handlers() | self._files.handlers() | network.handlers()
        self._open_to_change, self._handlers["openat"] = self._handlers["openat"], self._open
        for name in ("chroot", "pivot_root", "mount", "move_mount"):
            self._handlers[name] = self._diverge
        self._held: list[Syscall] = []
        self.counts_bytes = network.tcp.diagnostics is not None

    def run(self) -> None:
        """Return when the tree is dead and all that it did is in the outbox."""
        readers = {self._files.truncations.fd: self._closed, self._outbox.changed: self._changed}
        if diagnostics := self._network.tcp.diagnostics:
            readers[diagnostics.fd] = self._network.tcp.read
        with self._epoll:
            for fd in (*readers, self._tree.init):
                self._epoll.register(fd, select.EPOLLIN)
            self._serve(readers)
        self._finish()

    def _serve(self, readers: dict[int, Callable[[], None]]) -> None:
        shortcuts, routine = self._shortcuts, self._routine
        next_tick = 0.0
        idle = False
        while True:
            outcome = shortcuts.serve(routine.mode() | IDLE * idle)
            routine.record()
            if outcome == CALL:
                self._handle(shortcuts.call())
            elif outcome == OTHER_FD:
                readable = dict(self._epoll.poll(0))
                for fd, read in readers.items():
                    if fd in readable:
                        read()
                if self._tree.init in readable:
                    return
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                for part in self._timed:
                    part.tick(now)
                self._retry()
            idle = not self._held and all(part.due() is None for part in self._timed)

    def _handle(self, call: Syscall) -> bool:
        """Return whether the call was answered."""
        try:
            if call.tid in self._processes.executing:
                self._processes.of(call.tid)
            self._handlers[call.name](call, *call.args)
        except NotYet:
            self._held.append(call)
            return False
        except RefusedError:
            self._listener.refuse(call, errno.EPERM)
            return True
        except (UnreadableCallError, OSError) as error:
            unread = isinstance(error, UnreadableCallError) or error.errno in _OUR_FAULT
            if unread and not self._enforcer.lets_unread_call_run(call, getattr(error, "strerror", str(error))):
                self._listener.refuse(call, errno.EPERM)
                return True
        if not call.answered:
            self._listener.proceed(call)
        return True

    def _open(self, call: Syscall, at: int, address: int, flags: int, *_: int) -> None:
        if flags & CHANGING:
            self._open_to_change(call, at, address, flags)
        elif (path := call.string(address)) != HOOK_CALL or not self._answer_hook(call, at):
            self._reads.open(call, at, path)

    def _answer_hook(self, call: Syscall, fd: int) -> bool:
        from haltline.sensor.run.hook_calls import answer_hook  # slow to load, and most commands have no hooks

        self._enforcer.admit()
        try:
            request = copy_fd(self._processes.of(call.tid).pid, fd)
        except OSError:
            return False
        try:
            answer = answer_hook(self._enforcer, call, request)
        except OSError:  # an ordinary folder with a file of this name
            return False
        finally:
            os.close(request)
        with open(os.memfd_create("answer"), "wb") as file:
            os.pwrite(file.fileno(), answer, 0)
            self._listener.return_fd(call, file.fileno(), None, os.O_CLOEXEC)
        return True

    def _diverge(self, call: Syscall, *_: int) -> None:
        self._paths.diverge()
        self._shortcuts.diverge(call)

    def _changed(self) -> None:
        self._outbox.clear_changed()
        self._retry()

    def _closed(self) -> None:
        self._files.truncations.read()
        self._retry()

    def _retry(self) -> None:
        held, self._held = self._held, []
        for call in held:
            if not self._listener.waiting(call):
                self._enforcer.forget(call)
            elif self._enforcer.is_waiting(call):
                self._held.append(call)
            elif self._handle(call):
                self._enforcer.forget(call)

    def _finish(self) -> None:
        self._enforcer.installs.report(ended=True)
        self._files.truncations.close()
        self._network.catch_up()
        self._network.tcp.close()
        for call in self._held:
            self._enforcer.forget(call)
        self._paths.close()
