"""A week's sample of sessions, which anyone can draw again, and its sign-off."""

import asyncio
import hashlib
import heapq
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from haltline.model.access import Caller
from haltline.model.errors import ConflictError, InvalidError
from haltline.model.log import Entry
from haltline.model.sessions import Session
from haltline.model.times import DAY_US, SECOND, format_time, now_us, parse_time
from haltline.record.queries.records import Records
from haltline.record.store.database import literal
from haltline.record.store.scope import Scope
from haltline.reports.rows import REPORTED, text
from haltline.runtime.context import REQUEST_SECONDS
from haltline.state.listings import Filter, Listing
from haltline.state.live import LiveState

METHOD = (
    "Take every registered session in scope that started in the week, drills aside. Rank each by the SHA-256 of "
    "SEED/UID, and keep the lowest. haltline makes each uid at random, so no session can choose its rank."
)
_WEEK_US = 7 * DAY_US
_COUNTED = ("command", "file", "network", "dns")


@dataclass(frozen=True)
class Week:
    """An ISO week, in UTC."""

    monday: date

    @classmethod
    def parse(cls, written: str) -> "Week":
        with suppress(ValueError):
            day = date.fromisoformat(written.upper() + "-1" * bool(re.fullmatch(r"\d{4}-[Ww]\d\d", written)))
            if 1971 <= day.year <= 9998:
                return cls(day - timedelta(day.weekday()))
        raise InvalidError("week: expected a week such as 2026-W51, or a day in it such as 2026-12-16")

    @classmethod
    def at(cls, time_us: int) -> "Week":
        day = datetime.fromtimestamp(time_us // SECOND, UTC).date()
        return cls(day - timedelta(day.weekday()))

    @property
    def name(self) -> str:
        return f"{self.monday:%G-W%V}"

    @property
    def since_us(self) -> int:
        return parse_time(self.monday.isoformat())

    @property
    def until_us(self) -> int:
        return self.since_us + _WEEK_US


@dataclass(frozen=True)
class Draw:
    week: Week
    seed: str
    size: int
    population: int
    sessions: list[Session]

    @classmethod
    async def make(cls, live: LiveState, caller: Caller, week: str | None, seed: str | None, size: int) -> "Draw":
        """Without `week`: last week, or this one if last week had no session. Without `seed`: the week's name."""
        this = Week.at(now_us())
        weeks = [Week.parse(week)] if week else [Week.at(this.since_us - 1), this]
        await live.catalog.sync()
        for each in weeks:
            draw = await cls._of(live, caller, each, seed or each.name, size)
            if draw.population:
                break
        return draw

    @classmethod
    async def _of(cls, live: LiveState, caller: Caller, week: Week, seed: str, size: int) -> "Draw":
        started = Listing(live.catalog, caller, Filter(kind="session", since_us=week.since_us, until_us=week.until_us))
        by_rank = f"ORDER BY SHA256(concat({literal(seed)}, '/', uid)) LIMIT {size}"
        uids = [session.uid for session in started.live()]
        population, _ = await started.count()
        uids += [uid for [uid] in await started.select("uid", rest=by_rank)]
        drawn = await asyncio.to_thread(heapq.nsmallest, size, set(uids), partial(_rank, seed))
        sessions = await live.catalog.with_uids(drawn)
        return cls(week, seed, size, population, [sessions[uid] for uid in drawn if uid in sessions])

    @property
    def id(self) -> str:
        """Names exactly these sessions, so that a sign-off is for what the reviewer was shown."""
        drawn = "/".join([self.week.name, self.seed, *(session.uid for session in self.sessions)])
        return hashlib.sha256(drawn.encode()).hexdigest()[:16]


def _rank(seed: str, uid: str) -> str:
    return hashlib.sha256(f"{seed}/{uid}".encode()).hexdigest()


async def sample(live: LiveState, caller: Caller, draw: Draw) -> dict[str, Any]:
    week, concerns = draw.week, defaultdict(list)
    activity: dict[str, dict[str, Any]] = {}
    sign_offs: dict[str, dict[str, Any]] = {}
    for readable in live.store.records(Scope(caller.tenant, caller.regions)):
        rows = readable.where(f"received_us >= {week.since_us}")
        activity |= await _activity(rows, draw.sessions)
        for event in await rows.where(f"{text('week')} = {literal(week.name)}").own_events("sign_off", 2000):
            fields = {name: event[name] for name in ("by", "time", "sample", "seed", "week_over")}
            counts = {"sessions": 0, "concerns": 0, "approved_by_reviewer": 0}
            signed = sign_offs.setdefault(event["id"], {**fields, "this_sample": event["sample"] == draw.id, **counts})
            signed["sessions"] += 1
            signed["approved_by_reviewer"] += event["approved_by_reviewer"]
            if event["concern"]:
                signed["concerns"] += 1
                concerns[event["uid"]].append({"by": event["by"], "text": event["concern"]})
    cutoffs = live.store.ledger.readable(Scope(caller.tenant, caller.regions)).cutoffs
    return {
        "id": draw.id,
        "week": week.name,
        "since": format_time(week.since_us),
        "until": format_time(week.until_us),
        "week_over": week.until_us <= now_us(),
        "expired_in": sorted(region for region, cutoff in cutoffs.items() if cutoff > week.since_us),
        "seed": draw.seed,
        "size": draw.size,
        "population": draw.population,
        "method": METHOD,
        "sessions": [
            _described(live, session)
            | {"rank": _rank(draw.seed, session.uid), "concerns": concerns[session.uid]}
            | {"activity": activity.get(session.uid)}
            for session in draw.sessions
        ],
        "sign_offs": sorted(sign_offs.values(), key=lambda signed: signed["time"]),
    }


def _described(live: LiveState, session: Session) -> dict[str, Any]:
    named = {"id", "uid", "tenant", "region", "environment", "agent", "approved_by", "started"}
    incident = live.catalog.standing(session).incident
    more = {"state": live.state(session), "incident": incident and incident.id}
    return session.model_dump(mode="json", include=named) | more


async def _activity(rows: Records, sessions: list[Session]) -> dict[str, dict[str, Any]]:
    counts = ", ".join(f"countIf(type = '{kind}')" for kind in _COUNTED)
    found = await rows.where(
        f"uid IN {literal([each.uid for each in sessions])} AND ({REPORTED} OR summary != '')"
    ).select(
        f"uid, {counts}, "
        "arraySort(groupUniqArrayIf(10)(leftUTF8(JSONExtractString(summary, 'title'), 200), type = 'finding')), "
        "topKIf(5)(rightUTF8(if(host = '', ip, host), 100), type = 'network' AND (host != '' OR ip != ''))",
        "GROUP BY uid",
    )
    return {uid: dict(zip((*_COUNTED, "findings", "hosts"), values, strict=True)) for uid, *values in found}


async def sign_off(
    live: LiveState, caller: Caller, draw: Draw, sample_id: str, concerns: dict[str, str]
) -> dict[str, Any]:
    """Filed in each sampled session's own log, and naming no other: a sample may span tenants and regions."""
    if not draw.sessions:
        raise ConflictError(f"there is nothing to sign off: no session in scope started in {draw.week.name}")
    if sample_id != draw.id:
        raise ConflictError(
            "this week, seed and size now draw another sample: give those of the report, or review anew"
        )
    by_uid = {}
    for name, concern in concerns.items():
        named = [session for session in draw.sessions if name in (session.id, session.uid)]
        if len(named) != 1:
            problem = "is the id of several sampled sessions: give its uid" if named else "is not in the sample"
            raise InvalidError(f'concerns: "{name}" {problem}')
        by_uid[named[0].uid] = live.runtime.redactor.text(concern)
    by, at_us = caller.actor, now_us()
    # The same statement made twice is one record, so a request that failed halfway can be sent again.
    mark = hashlib.sha256(repr((draw.id, by, sorted(by_uid.items()))).encode()).hexdigest()[:16]
    signed = {"week": draw.week.name, "sample": draw.id, "seed": draw.seed, "by": by}
    event = {"type": "sign_off", "id": f"sign-off-{mark}", **signed, "week_over": draw.week.until_us <= at_us}
    entries = defaultdict(list)
    for session in draw.sessions:
        own = session.approved_by.casefold() == by.casefold()
        about = {"uid": session.uid, "concern": by_uid.get(session.uid), "approved_by_reviewer": own}
        entries[session.region].append(Entry.own(session, event | about, at_us, by=by))
    for region, batch in entries.items():
        await live.runtime.log.append(region, batch, timeout=REQUEST_SECONDS)
    return {**signed, "sessions": len(draw.sessions), "concerns": len(by_uid)}
