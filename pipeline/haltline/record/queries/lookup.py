"""Which sessions hold any of many values, in one pass over the store."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from haltline.record.queries import search
from haltline.record.store.database import Database, literal
from haltline.record.store.scope import Readable

_CONDITIONS: dict[str, Callable[[str], str]] = {
    "command": search.command_contains,
    "path": search.path_contains,
    "host": search.host_is,
    "secret": search.holds_secret,
    "rule": lambda rule: f"(type = 'finding' AND JSONExtractString(summary, 'rule') = {literal(rule)})",
}

_NEVER = 2**63
_FEW = 3
_NEEDLES = 250  # ClickHouse takes 255 at once


class Wanted(NamedTuple):
    kind: str
    value: str


async def first_sightings(db: Database, readable: Readable, wanted: Sequence[Wanted]) -> dict[str, dict[Wanted, int]]:
    """For each session's uid, the `seq` at which each value that it holds first appears."""
    found: dict[str, dict[Wanted, int]] = {}
    for kind, condition in _CONDITIONS.items():  # apart, because an OR of two columns can use the index of neither
        if not (some := [each for each in wanted if each.kind == kind]):
            continue
        exact = [condition(each.value) for each in some]
        rough = _any_of(kind, [each.value for each in some]) if len(some) > _FEW else None
        seqs = ", ".join(f"if({holds}, seq, {_NEVER})" for holds in exact)
        rows = await db.rows(
            f"SELECT uid, arrayFilter(hit -> hit.2 < {_NEVER}, arrayZip(range({len(some)}), minForEach([{seqs}]))) "
            f"FROM {db.name}.records PREWHERE {rough or ' OR '.join(exact)} WHERE {readable.sql()} GROUP BY uid"
        )
        for uid, hits in rows:
            for index, seq in hits:
                found.setdefault(uid, {})[some[index]] = seq
    return found


def _any_of(kind: str, values: list[str]) -> str | None:
    """A test that every match passes, and whose cost hardly grows with the list."""
    tests = []
    for start in range(0, len(values), _NEEDLES):
        some = values[start : start + _NEEDLES]
        if kind == "command":
            tests.append(f"multiSearchAnyCaseInsensitiveUTF8(command, {literal(some)})")
        elif kind == "path":
            tests += [f"multiSearchAny({column}, {literal(some)})" for column in ("path", "new_path")]
        elif kind == "host":
            names = literal([value.strip().lower().strip("*.") for value in some])
            tests += [f"multiSearchAny(host, {names})", f"ip IN {names}"]
        elif kind == "secret":
            tests.append(f"hasAny(secrets, {literal([value.strip().rstrip(']')[-12:].lower() for value in some])})")
    return " OR ".join(tests) or None
