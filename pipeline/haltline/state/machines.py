"""The enrolled machines, each in its token's home region."""

import asyncio
import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import Field

from haltline.model.access import Caller
from haltline.model.errors import UnavailableError
from haltline.model.machines import (
    MEANINGS,
    MOST_AGENTS,
    AgentReport,
    Machine,
    MachineAgent,
    MachineReport,
    MachineState,
)
from haltline.model.sessions import Session
from haltline.model.times import SECOND, Duration, format_time, now_us
from haltline.runtime.context import Runtime
from haltline.settings import FromEnvironment
from haltline.state.archive import folded
from haltline.state.ledger import Ledger
from haltline.state.table import Table
from haltline.state.tokens import Tokens

_MOST_OF_A_PERSON = 100
_MOST_TOKENS = 32
_HOUR_SECONDS = 3600
_SAID_BY_THE_MACHINE = ("removed", "bypassed", "unhooked")


class MachineSettings(FromEnvironment):
    quiet_after: Duration = Field(default=7 * 86_400, validate_default=False)


class Machines(Table):
    kind = "machines"

    def __init__(self, runtime: Runtime, tokens: Tokens, home_region: Callable[[Caller], str]) -> None:
        super().__init__(runtime)
        self._tokens, self._home_region = tokens, home_region
        self._quiet_us = int(MachineSettings.load().quiet_after * SECOND)
        self._writing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._by_person: defaultdict[str, set[str]] = defaultdict(set)
        self._counted = (0.0, Counter[str](), Counter[str]())
        self.by_id: dict[str, Machine] = {}

    def apply(self, key: str, value: bytes | None) -> None:
        if value is not None:
            machine = self.by_id[key] = Machine.model_validate_json(value)
            self._by_person[folded(machine.person)].add(key)
        elif gone := self.by_id.pop(key, None):
            self._by_person[folded(gone.person)].discard(key)

    def listed(self, caller: Caller | None = None) -> Iterator[tuple[Machine, MachineState]]:
        """Those that `caller` may see, and a row for each device token that none has used."""
        now = now_us()
        devices = [token for token in self._tokens.by_hash.values() if token.role == "device"]
        unused = {token.id: token for token in devices if token.expires is None or token.expires > now}
        valid = set(unused)
        for machine in list(self.by_id.values()):
            for token_id in machine.tokens:
                unused.pop(token_id, None)
            if caller is None or caller.covers(machine.tenant, machine.region):
                yield machine, machine.state(now - self._quiet_us, not valid.isdisjoint(machine.tokens))
        for token in unused.values():
            place = self._place(token.caller())
            if caller is None or caller.covers(place["tenant"], place["region"]):
                yield Machine(id=token.id, host=token.name, tokens=[token.id], agents={}, **place), "unseen"

    def counts(self) -> tuple[Counter[str], Counter[str]]:
        """By state and by version. They are kept for a while, since anyone may ask, and as often as they like."""
        if time.monotonic() > self._counted[0]:
            rows = [(state, machine.version or "unknown") for machine, state in self.listed()]
            states, versions = Counter[str](row[0] for row in rows), Counter(row[1] for row in rows)
            self._counted = (time.monotonic() + len(rows) / 1000, states, versions)
        return self._counted[1:]

    def view(self, machine: Machine, state: MachineState) -> dict[str, Any]:
        recent = now_us() - self._quiet_us
        agents = [
            {"name": name, "state": its_state, **agent.model_dump(mode="json")}
            for name, agent in sorted(machine.agents.items())
            if (its_state := agent.state(machine.seen or 0, recent))
        ]
        why = [_evidence(agent) for agent in agents if agent["state"] == state and state in _SAID_BY_THE_MACHINE]
        return machine.model_dump(mode="json", exclude={"agents", "seen"}) | {
            "last_seen": machine.seen and format_time(machine.seen),
            "state": state,
            "why": " ".join(why) or MEANINGS[state],
            "agents": agents,
        }

    async def take_report(self, caller: Caller, report: MachineReport) -> None:
        machine_id = self._id(caller, report.machine)
        async with self._writing[folded(caller.person)]:
            await self.sync()  # another API may have taken its last report
            machine, now = self._known(caller, machine_id), now_us()
            reported = (
                (name, machine.agents.get(name, MachineAgent()).after(report.agents.get(name, AgentReport()), now))
                for name in dict.fromkeys([*machine.agents, *report.agents])
            )
            agents = dict([(name, agent) for name, agent in reported if any(vars(agent).values())][:MOST_AGENTS])
            host = self._runtime.redactor.text(report.host)
            await self._store(caller, machine, host=host, version=report.version, seen=now, agents=agents)
            if before_its_upgrade := self.by_id.get(self._id(caller, str(caller.token_id))):
                await self.forget(before_its_upgrade)

    async def note_session(self, caller: Caller, session: Session) -> None:
        """For a client that sends no reports. Its token stands for its machine."""
        name, now = "run" if session.sandbox else (session.agent or "unknown")[:40], now_us()
        lately = now - min(self._quiet_us // 2, 2 * _HOUR_SECONDS * SECOND)
        async with self._writing[folded(caller.person)]:
            for other in self.of_person(caller.person or ""):
                heard = other.seen if other.version else name in other.agents and other.agents[name].called
                if caller.token_id in other.tokens and (heard or 0) > lately:
                    return
            machine = self._known(caller, self._id(caller, str(caller.token_id)))
            agents = [*(machine.agents | {name: MachineAgent.model_construct(called=now)}).items()][-MOST_AGENTS:]
            with suppress(UnavailableError):
                await self._store(caller, machine, seen=now, agents=dict(agents))

    def of_person(self, person: str) -> list[Machine]:
        return [self.by_id[key] for key in self._by_person.get(folded(person), ())]

    async def forget(self, machine: Machine) -> None:
        await self._write(machine.region, machine.id, None)

    async def expire(self, ledger: Ledger) -> None:
        """Forget each machine that has been silent for as long as its region keeps records."""
        while True:
            with suppress(UnavailableError):
                for machine in list(self.by_id.values()):
                    kept = machine.region in self._runtime.config.regions and ledger.retention(machine.region)
                    if (
                        kept
                        and self.by_id.get(machine.id) is machine
                        and (machine.seen or 0) < now_us() - kept * SECOND
                    ):
                        await self.forget(machine)
            await asyncio.sleep(_HOUR_SECONDS)

    def _place(self, caller: Caller) -> dict[str, Any]:
        region = self._home_region(caller)
        return {"tenant": caller.tenant or "default", "region": region, "person": caller.actor}

    def _id(self, caller: Caller, name: str) -> str:
        """Nobody can write another person's row."""
        words = [caller.tenant or "default", self._home_region(caller), folded(caller.person), name]
        return "m-" + hashlib.sha256("\0".join(words).encode()).hexdigest()[:16]

    def _known(self, caller: Caller, machine_id: str) -> Machine:
        return self.by_id.get(machine_id) or Machine(id=machine_id, host=caller.name, **self._place(caller))

    async def _store(self, caller: Caller, machine: Machine, **changes: Any) -> None:
        if machine.region not in self._runtime.regions:
            raise UnavailableError(f'region "{machine.region}" is not set up')
        place = (machine.tenant, machine.region)
        theirs = [each for each in self.of_person(machine.person) if (each.tenant, each.region) == place]
        if machine.id not in self.by_id and len(theirs) >= _MOST_OF_A_PERSON:
            await self.forget(min(theirs, key=lambda each: each.seen or 0))
        tokens = [*(each for each in machine.tokens if each != caller.token_id), caller.token_id][-_MOST_TOKENS:]
        changed = machine.model_copy(update=changes | {"tokens": tokens})
        await self._write(machine.region, machine.id, changed.model_dump_json(exclude_defaults=True).encode())
        await self._tokens.sync()
        if self._tokens.with_id(caller.token_id) is None:  # an erasure revokes tokens first, and may have passed by
            await self.forget(machine)


def _evidence(agent: dict[str, Any]) -> str:
    name = agent["name"]
    if agent["state"] == "removed":
        how = "uninstalled" if agent["uninstalled"] else "found to be gone"
        return f"The hooks of {name} were {how} on {agent['removed'][:10]}."
    but = "its hooks did not run" if agent["state"] == "bypassed" else "has no hooks"
    return f"{name} was used on {agent['unwatched'][:10]}, and {but}."
