"""One watched command from start to end. Threads trace, send and listen; this one decides, from a single queue."""

import math
import os
import queue
import re
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from haltline.detect.core import Ruleset
from haltline.model.runners import RunnerConfig, RunnerOrder, RunnerProof
from haltline.sensor.run.enforcer import OUTAGE_SECONDS, Enforcer
from haltline.sensor.run.judging import LocalJudge
from haltline.sensor.run.link import Link
from haltline.sensor.run.messages import Messages, label
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.reporter import Reporter
from haltline.sensor.run.spool import ServerFolder
from haltline.sensor.run.terminal import Terminal
from haltline.sensor.run.tracer import Tracer
from haltline.sensor.run.tree import CommandTree
from haltline.sensor.undo.keeper import Keeper

CONTAINED = 137
_END_SECONDS = 10
"""How long the end waits for the server, and for an order that is known to be coming."""
_NOTICE_SECONDS = 3
_RULE = re.compile(r" \(rule ([^()]+)\)$")
"""How an order's reason ends, unless a person gave it."""
_LOCAL_KILL = "runner"
"""In a proof, in place of an order's id: the runner killed the command itself."""


@dataclass(frozen=True)
class RunSpec:
    program: str
    argv: Sequence[str]
    environment: Mapping[str, str]
    hidden: Sequence[Path]
    config: RunnerConfig
    folder: ServerFolder
    keeper: Keeper
    offline: str = ""
    """Why the server could not be reached at the start, if so."""


def run(spec: RunSpec, link: Link, say: Callable[[str], None]) -> int:
    """Return the exit status. Call this from the main thread. However it ends, no process of the command is left."""
    terminal = Terminal()
    with ThreadPoolExecutor(1) as background:  # another interpreter starts meanwhile
        rules = background.submit(Ruleset.compile, spec.config.bundle)
        tree = CommandTree(
            spec.program,
            spec.argv,
            spec.environment,
            spec.hidden,
            own_group=not terminal.shared,
            foreground=terminal.lent,
        )
    try:
        return _Runner(
            spec, tree, terminal, LocalJudge(spec.config.session, rules.result()), link, Messages(say, link.url)
        ).run()
    finally:
        tree.close()


class _Runner:
    def __init__(
        self, spec: RunSpec, tree: CommandTree, terminal: Terminal, judge: LocalJudge, link: Link, messages: Messages
    ) -> None:
        self._spec, self._tree, self._terminal, self._link, self._messages = spec, tree, terminal, link, messages
        self._say = messages.say
        self._outbox = outbox = Outbox()
        self._enforcer = Enforcer(judge, outbox, messages)
        self._reporter = Reporter(link, outbox, spec.folder, messages.say)
        self._tracer = Tracer(tree, outbox, self._enforcer, spec.keeper)
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._proofs: queue.SimpleQueue[RunnerProof] = queue.SimpleQueue()
        self._order: RunnerOrder | None = None
        self._exit: tuple[int, int] | None = None
        self._suspending = self._said_away = False
        self._halted_since = math.inf
        if spec.offline:
            outbox.away_since, self._reporter.last_error = time.monotonic() - _NOTICE_SECONDS, spec.offline

    def run(self) -> int:
        if not self._tracer.counts_bytes:
            self._say("this kernel has no tcp_diag, so connections are reported without their bytes")
        self._check_server()
        self._outbox.emit({"type": "heartbeat"})  # the first one tells the engine to miss us if we fall silent
        with self._forwarding_signals():
            tracing, reporter = self._start(self._tracer.run), self._reporter
            for work in (
                self._hear_init,
                self._hear_orders,
                self._send_proofs,
                reporter.send_events,
                reporter.await_answers,
            ):
                self._start(work)
            try:
                while self._step():
                    pass
            except BaseException:
                self._stop(tracing)
                self._outbox.end()
                reporter.close(RunnerProof(state="terminated"))
                raise
            else:
                self._stop(tracing)
                return self._end()
            finally:
                self._report_damage()
                self._messages.flush(final=True)

    def _stop(self, tracing: threading.Thread) -> None:
        self._tree.kill()
        tracing.join()
        self._tree.dead(None)
        self._terminal.take_back(interrupted=self._exit is None or self._exit[0] < 0)
        self._spec.keeper.close()

    def _step(self) -> bool:
        """Act on one thing, and return whether the command still lives."""
        try:
            kind, value = self._inbox.get(timeout=0.25)
        except queue.Empty:
            self._check_server()
            self._messages.flush()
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
            reason, rule = self._cause(order)
            self._say(f"frozen until a person decides (Ctrl-C kills it): {reason}" + (f" ({rule})" if rule else ""))
            self._say(f"to let it go on: haltline incidents dismiss {shlex.quote(self._link.session_id)}")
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

    def _check_server(self) -> None:
        """Say why the command waits, and carry out a kill that the server is not there to order."""
        now, outbox = time.monotonic(), self._outbox
        away = self._outbox.away_for(_NOTICE_SECONDS)
        if away and not self._said_away:
            questions = {"allow": "allowed", "deny": "refused"}[self._enforcer.judge.environment.when_offline]
            self._say(
                f"the server is away ({self._reporter.last_error}). The last known rules apply, events are kept, "
                f"and what needs a person is {questions}"
            )
        elif self._said_away and not away:
            self._say("the server is back")
        self._said_away = away
        if not outbox.halted or self._standing_order:
            self._halted_since = math.inf
        elif self._outbox.away_for(OUTAGE_SECONDS):
            self._obey(self._local_kill())
        elif self._halted_since == math.inf:
            self._halted_since = now
        elif now - self._halted_since > _NOTICE_SECONDS:
            self._halted_since = now + 600
            self._say("a kill was decided and no order has come, so the command is held: see `haltline incidents`")

    @property
    def _standing_order(self) -> RunnerOrder | None:
        return self._order if self._order and self._order.verb != "resume" else None

    def _local_kill(self) -> RunnerOrder:
        kill = self._enforcer.kill
        reason = f"{kill.reason} (rule {label(kill)})" if kill else "a kill was decided; see `haltline incidents`"
        return RunnerOrder(id=_LOCAL_KILL, verb="terminate", reason=reason)

    def _end(self) -> int:
        """The last events go before the proof, or they would look like life after death."""
        outbox = self._outbox
        outbox.end()
        outbox.flush(_END_SECONDS)
        if outbox.halted and not self._standing_order and not outbox.away_since:
            self._await_order()
        order = self._standing_order or (self._local_kill() if outbox.halted else None)
        killed = order.id if order and self._exit is None else None
        if not self._reporter.close(RunnerProof(state="terminated", order=killed)):
            opening = "every process is dead. The" if order else "the"
            self._say(f"{opening} server is away, and will get the record when it is back")
        if outbox.missed:
            self._say(f"{outbox.missed} calls could not be recorded; the session shows them as gaps")
        status, left = self._exit or (-signal.SIGKILL, 0)
        if left:
            self._say(f"killed {left} background process{'es' * (left > 1)} that outlived the command")
        if order is None:
            return status if status >= 0 else 128 - status
        reason, rule = self._cause(order)
        self._say(f"contained: {reason}")
        link = f"{self._link.url}/sessions/{quote(self._link.session_id, safe='')}"
        self._say(f"{rule}: see {link}" if rule else f"see {link}")
        return CONTAINED

    def _cause(self, order: RunnerOrder) -> tuple[str, str]:
        """The reason, and the rule by its name. The engine may have found it in another sensor's events."""
        if not (found := _RULE.search(order.reason)):
            return order.reason, ""
        names = (rule.label for rule in self._enforcer.judge.rules.rules if rule.id == found[1])
        return order.reason[: found.start()], f"rule {next(names, found[1])}"

    def _report_damage(self) -> None:
        summary = self._spec.keeper.summary()
        if summary.destroyed:
            files = "1 file was" if summary.destroyed == 1 else f"{summary.destroyed} files were"
            self._say(f"{files} destroyed, moved or overwritten. To restore: {summary.command}")
        if summary.edits and (self._standing_order or self._outbox.halted):
            files = "1 file" if summary.edits == 1 else f"{summary.edits} files"
            self._say(f"it edited {files} in the workspace. To take back edits too: {summary.command} --edits")
        if summary.lost:
            self._say(f"{summary.lost} could not be kept. To list them: {summary.command} --dry-run")

    def _await_order(self) -> None:
        """The command ended before the kill that it earned could arrive."""
        deadline = time.monotonic() + _END_SECONDS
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
        for order in self._reporter.orders(self._spec.config.version, self._enforcer.load):
            self._inbox.put(("order", order))

    def _send_proofs(self) -> None:
        while True:
            self._reporter.prove(self._proofs.get(), math.inf)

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
