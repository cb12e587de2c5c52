"""One watched command from start to end. Threads trace, send and listen; this one decides, from a single queue."""

import math
import os
import queue
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haltline.model.runners import RunnerOrder, RunnerProof
from haltline.sensor.run.link import Link
from haltline.sensor.run.outbox import OUTAGE_SECONDS, Outbox
from haltline.sensor.run.terminal import Terminal
from haltline.sensor.run.tracer import Tracer
from haltline.sensor.run.tree import Tree

CONTAINED = 137
_PATIENCE_SECONDS = 10
"""How long the end waits for the server, and for an order that is known to be coming."""
_NOTICE_SECONDS = 3


@dataclass(frozen=True)
class RunSpec:
    session_id: str
    program: str
    argv: Sequence[str]
    environment: Mapping[str, str]
    workspace: Path
    home: Path
    hidden: Sequence[Path]


@dataclass(frozen=True)
class Ending:
    status: int
    unsent: list[bytes]


def run(job: RunSpec, link: Link, say: Callable[[str], None]) -> Ending:
    """Call this from the main thread. However it ends, no process of the command is left."""
    terminal = Terminal()
    outbox = Outbox(job.session_id)
    tree = Tree(
        job.program, job.argv, job.environment, job.hidden, own_group=not terminal.shared, foreground=terminal.lent
    )
    try:
        return _Runner(job, tree, terminal, outbox, link, say).run()
    finally:
        tree.close()


class _Runner:
    def __init__(
        self, job: RunSpec, tree: Tree, terminal: Terminal, outbox: Outbox, link: Link, say: Callable[[str], None]
    ) -> None:
        self._tree, self._terminal, self._outbox, self._link, self._say = tree, terminal, outbox, link, say
        self._session_id = job.session_id
        self._tracer = Tracer(tree, outbox, str(job.workspace), str(job.home))
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._proofs: queue.SimpleQueue[RunnerProof] = queue.SimpleQueue()
        self._order: RunnerOrder | None = None
        self._exit: tuple[int, int] | None = None
        self._suspending = self._said_away = False
        self._halted_since = math.inf

    def run(self) -> Ending:
        if not self._tracer.counts_bytes:
            self._say("this kernel has no tcp_diag, so connections are reported without their bytes")
        self._outbox.emit({"type": "heartbeat"})  # the first one tells the engine to miss us if we fall silent
        with self._forwarding_signals():
            tracing = self._start(self._tracer.run)
            for work in (self._hear_init, self._hear_orders, self._send_proofs, self._send_events):
                self._start(work)
            try:
                while self._step():
                    pass
            finally:
                self._tree.kill()
                tracing.join()
                self._tree.dead(None)
                self._terminal.take_back(interrupted=self._exit is None or self._exit[0] < 0)
            return self._end()

    def _step(self) -> bool:
        """Act on one thing, and return whether the command still lives."""
        try:
            kind, value = self._inbox.get(timeout=1)
        except queue.Empty:
            self._explain_waiting()
            return True
        match kind:
            case "failed":
                raise value
            case "exited" | "gone":
                self._exit = value
                return False
            case "order":
                self._obey(value)
            case "signal" if self._frozen and value in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                self._tree.kill()
            case "signal":
                self._tree.signal(value, group=value not in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2))
            case "stopped":
                self._follow_stop()
            case "frozen" | "running":
                self._confirm(kind)
        return True

    @property
    def _frozen(self) -> bool:
        return self._order is not None and self._order.verb == "freeze"

    def _obey(self, order: RunnerOrder) -> None:
        self._order = order
        if order.verb == "terminate":
            self._tree.kill()
        elif order.verb == "freeze":
            self._tree.freeze()
        else:
            self._say("resumed")
            self._terminal.lend(self._tree.pid)
            self._tree.resume()

    def _confirm(self, state: str) -> None:
        order = self._order
        if state == "frozen" and order and self._frozen:
            self._suspending = False
            self._proofs.put(RunnerProof(state="frozen", order=order.id))
            self._terminal.take_back(interrupted=True)
            self._say(f"frozen until a person decides (Ctrl-C kills it): {order.reason}")
            self._say(f"to let it go on: haltline incidents dismiss {shlex.quote(self._session_id)}")
        elif state == "frozen" and self._suspending:
            self._suspend()
        elif state == "running" and order and order.verb == "resume":
            self._proofs.put(RunnerProof(state="running", order=order.id))

    def _follow_stop(self) -> None:
        """Ctrl-Z, or a read of the terminal from the background: the shell must see us stop as well."""
        if not self._terminal.present or self._terminal.shared or self._frozen:
            return
        if self._terminal.in_front():  # we were brought forward and have yet to pass it on
            self._terminal.lend(self._tree.pid)
            self._tree.signal(signal.SIGCONT, group=True)
        else:  # stopped, we could obey no order, so nothing of the tree may run meanwhile
            self._suspending = True
            self._tree.freeze()

    def _suspend(self) -> None:
        self._suspending = False
        self._terminal.take_back()
        os.killpg(0, signal.SIGTSTP)
        time.sleep(0.05)  # with no shell to resume us the signal is dropped, and the command may stop again at once
        self._terminal.lend(self._tree.pid)
        self._tree.resume()

    def _explain_waiting(self) -> None:
        now, outbox = time.monotonic(), self._outbox
        away = outbox.away_since is not None and now - outbox.away_since > _NOTICE_SECONDS
        if away and not self._said_away:
            self._say(
                f"the server is away ({self._link.trouble}). Events are kept; a call that would destroy more files "
                f"waits, and fails after {OUTAGE_SECONDS} s"
            )
        elif self._said_away and not away:
            self._say("the server is back")
        self._said_away = away
        if not outbox.halted or self._order:
            self._halted_since = math.inf
        elif self._halted_since == math.inf:
            self._halted_since = now
        elif now - self._halted_since > _NOTICE_SECONDS:
            self._halted_since = now + 600
            self._say("a kill was decided and no order has come, so the command is held: see `haltline incidents`")

    def _end(self) -> Ending:
        """The last events go before the proof, or they would look like life after death."""
        outbox = self._outbox
        outbox.end()
        delivered = outbox.flush(_PATIENCE_SECONDS)
        if outbox.halted and not (self._order and self._order.verb != "resume"):
            self._await_order()
        order = self._order if self._order and self._order.verb != "resume" else None
        killed = order.id if order and self._exit is None else None
        proved = self._link.prove(RunnerProof(state="terminated", order=killed), _PATIENCE_SECONDS if delivered else 0)
        if outbox.missed:
            self._say(f"{outbox.missed} calls could not be read; the session shows them as gaps")
        if outbox.refused:
            self._say(f"{outbox.refused} calls were made to fail, because the server was away")
        status, left = self._exit or (-signal.SIGKILL, 0)
        if left:
            self._say(f"killed {left} background process{'es' * (left > 1)} that outlived the command")
        if not proved:
            self._say("every process is dead, but the server could not be told")
        if contained := bool(order or outbox.halted):
            self._say(f"contained: {order.reason if order else 'a kill was decided; see `haltline incidents`'}")
        return Ending(CONTAINED if contained else status if status >= 0 else 128 - status, outbox.unsent())

    def _await_order(self) -> None:
        """The command ended before the kill that it earned could arrive."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            try:
                kind, value = self._inbox.get(timeout=left)
            except queue.Empty:
                return
            if kind == "order":
                self._order = value
                return

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # a command that is no longer watched must not go on
                self._inbox.put(("failed", error))

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _hear_init(self) -> None:
        while True:
            self._inbox.put(news := self._tree.news())
            if news[0] in ("exited", "gone"):
                return

    def _hear_orders(self) -> None:
        for order in self._link.orders():
            self._inbox.put(("order", order))

    def _send_events(self) -> None:
        self._link.send_events(self._outbox, self._say)

    def _send_proofs(self) -> None:
        while True:
            self._link.prove(self._proofs.get(), math.inf)

    @contextmanager
    def _forwarding_signals(self) -> Iterator[None]:
        from_terminal = [signal.SIGINT, signal.SIGQUIT]

        def forward(number: int, _: object) -> None:
            if self._frozen or not (self._terminal.shared and number in from_terminal):  # else it got its own
                self._inbox.put(("signal", number))

        numbers = [*from_terminal, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
        numbers += [] if self._terminal.shared else [signal.SIGWINCH]
        before = {
            number: signal.signal(number, forward) for number in numbers if signal.getsignal(number) != signal.SIG_IGN
        }
        before[signal.SIGTTOU] = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
