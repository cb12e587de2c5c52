"""The tables that an analyst's SQL sees, each as a subquery over the rows that the analyst may read."""

import secrets
from collections.abc import Mapping

from haltline.record.store.database import literal
from haltline.record.store.scope import Readable

GUARD_FUNCTIONS = frozenset({"and", "or", "equals", "notequals", "greaterorequals", "in", "notin", "array"})
"""What the row filter calls. ClickHouse lets an outer alias replace a function, so these are refused as aliases."""

_ENDLESS = 2**63 - 1
_CONTEXT = "tenant, region, approved_by, correlation_id, uid"
_STORED = (
    *("session_id", "seq", "type", "event_id", "caused_by", "received_us", "time_us", "stored", "summary"),
    *("command", "path", "new_path", "host", "ip", "outcome", "secrets", *_CONTEXT.split(", ")),
)


def _fields(source: str, kind: str, *names: str) -> str:
    return ", ".join(f"JSONExtract{kind}({source}, '{name}') AS {name}" for name in names)


_EVENT = "stored, 'event'"
_EVENTS = f"""
SELECT session_id, seq, type, event_id AS id, fromUnixTimestamp64Micro(time_us, 'UTC') AS time,
    fromUnixTimestamp64Micro(received_us, 'UTC') AS received, JSONExtractString(stored, 'origin') AS origin,
    toString(outcome) AS outcome, caused_by,
    command, path, new_path, host, ip,
    {_fields(_EVENT, "String", "op", "cwd", "url", "method", "query", "call_id", "process", "user", "sensor")},
    {_fields(_EVENT, "UInt", "port", "bytes", "bytes_out", "bytes_in", "pid", "ppid")},
    JSONExtract({_EVENT}, 'exit_code', 'Nullable(Int64)') AS exit_code,
    secrets, {_CONTEXT}, JSONExtractRaw({_EVENT}) AS event
FROM {{rows}}
"""
_SESSIONS = f"""
SELECT session_id, session_id AS id, {_CONTEXT},
    {_fields("registration", "String", "environment", "agent", "role", "workspace")},
    first_received, last_received, records, registration
FROM (
    SELECT session_id, {_CONTEXT}, count() AS records, anyIf(summary, type = 'session.start') AS registration,
        fromUnixTimestamp64Micro(min(received_us), 'UTC') AS first_received,
        fromUnixTimestamp64Micro(max(received_us), 'UTC') AS last_received
    FROM {{rows}} GROUP BY session_id, {_CONTEXT}
)
"""
_FINDINGS = f"""
SELECT id, session_id, {_fields("finding", "String", "rule", "title", "action", "level", "reason", "event_id")},
    JSONExtract(finding, 'evidence', 'Array(String)') AS evidence, {_fields("finding", "UInt", "count")},
    toBool(JSONExtractBool(finding, 'shadow')) AS shadow,
    JSONExtract(finding, 'enforced', 'Nullable(Bool)') AS enforced,
    parseDateTime64BestEffortOrNull(JSONExtractString(finding, 'time'), 6, 'UTC') AS time, {_CONTEXT}, finding
FROM (
    SELECT JSONExtractString(summary, 'finding_id') AS id, argMax(summary, seq) AS finding, session_id, {_CONTEXT}
    FROM {{rows}} GROUP BY id, session_id, {_CONTEXT}
)
"""
TABLES = {"events": _EVENTS, "sessions": _SESSIONS, "findings": _FINDINGS}
NARROWED_BY = {"events": ("session_id", "type"), "sessions": ("session_id",), "findings": ("session_id",)}


def subquery(table: str, database: str, readable: Readable, equal: Mapping[str, str]) -> str:
    """`equal` gives values that the analyst asks for anyway, so that fewer rows are read.

    The filter's columns go by a name that no query can guess, or `WITH 'a' AS tenant` would replace one. The LIMIT
    keeps the optimiser from running the analyst's expressions on rows before the filter has: an error quotes its input.
    """
    name = f"r{secrets.token_hex(8)}"
    equal = {**equal, "type": "finding"} if table == "findings" else equal
    narrower = "".join(f" AND {name}.{column} = {literal(value)}" for column, value in equal.items())
    rows = (
        f"(SELECT {', '.join(f'{name}.{column} AS {column}' for column in _STORED)} FROM {database}.records AS {name} "
        f"FINAL PREWHERE {readable.sql(name)}{narrower} LIMIT {_ENDLESS})"
    )
    return f"({TABLES[table].replace('{rows}', rows)})"
