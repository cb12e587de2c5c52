"""`POST /v1/query`, on the embedded store (`eu`) and on a server (`us`)."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from haltline.model.errors import InvalidError
from haltline.record.queries.analyst import run_query
from haltline.record.store import database
from haltline.record.store.database import Connection, QueryError
from haltline.record.store.relay import Relay
from haltline.record.store.scope import Readable
from tests.record.calls import ask, rows, stored
from tests.record.chains import Chain, finding


@pytest.fixture(scope="module", params=["eu", "us"])
def analyst(system, request):
    """A token for one tenant and region, beside another tenant's rows and its own tenant's in another region."""
    region, tenant = request.param, f"query-{request.param}"
    upload = {"type": "network", "host": "example.com", "bytes_out": 2**53 + 1, "extra": {"deep": 1}}
    mine = Chain(tenant=tenant, region=region, agent="codex").commands("1").add(upload, finding("f"))
    others = [Chain(tenant="zeta", region=region), Chain(tenant=tenant, region="archive")]
    for chain in (mine, mine, *(other.commands("private words").add(finding("g")) for other in others)):
        stored(system, chain.register(system).deliver(system))
    token = system.token("analyst", tenant=tenant, regions=[region])
    return SimpleNamespace(
        id=mine.id,
        tenant=tenant,
        region=region,
        database="us" if region == "us" else "haltline",
        rows=lambda sql: rows(system, sql, token),
        ask=lambda sql, **more: ask(system, sql, token, **more),
    )


def test_the_three_tables_hold_the_callers_rows_once_each(analyst):
    answer = analyst.ask("SELECT session_id, type, count() AS n FROM events GROUP BY ALL ORDER BY type;").json()
    assert answer["columns"] == ["session_id", "type", "n"]
    assert answer["rows"] == [[analyst.id, kind, 1] for kind in ("command", "finding", "network", "session.start")]
    assert analyst.rows("select id, agent, records from sessions") == [[analyst.id, "codex", 4]]
    assert analyst.rows("SELECT id, rule, evidence, time FROM findings") == [
        ["f", "mass-delete", ["e2"], "2026-01-01T00:00:00.000000Z"]
    ]
    assert [len(analyst.rows(f"SELECT * FROM {table}")) for table in ("events", "sessions", "findings")] == [4, 1, 1]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT SUM(bytes_out), COUNT(DISTINCT session_id), countIf(type = 'command') FROM events", [2**53 + 1, 1, 1]),
        ("SELECT JSONExtractInt(event, 'extra', 'deep') FROM events FINAL WHERE host LIKE '%.com'", [1]),
        ("SELECT count() FROM events e JOIN sessions s ON s.id = e.session_id WHERE s.agent = 'codex'", [4]),
        ("SELECT count() FROM events WHERE events.session_id IN (SELECT session_id FROM findings)", [4]),
        ("WITH hit AS (SELECT event_id FROM findings) SELECT command FROM events WHERE id IN hit", ["1"]),
        ("WITH a AS (SELECT seq FROM events) SELECT max(a.seq) FROM a WHERE EXISTS (SELECT 1 FROM a)", [4]),
        ("SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY seq) AS n FROM events)", [4]),
        ("SELECT dense_rank() OVER (), lagInFrame(7, 1, 5) OVER () FROM events LIMIT 1", [1, 5]),
        ("SELECT count() FROM events WHERE time > now() - INTERVAL 1 DAY AND type NOT IN ('dns', 'file')", [4]),
        ("SELECT CASE type WHEN 'command' THEN seq::String END FROM events WHERE type = 'command' AND seq > 0", ["2"]),
        ("SELECT count() FROM events WHERE type = 'command' OR type = 'network' -- a comment", [2]),
        ("SELECT 'x' AS type, count() FROM events WHERE type = 'x' GROUP BY 1", ["x", 4]),
        ("SELECT arrayMap(x -> upper(x), evidence), 'file(''a'')' FROM findings", [["E2"], "file('a')"]),
        ("SELECT seq FROM events INTERSECT SELECT 2", [2]),
    ],
)  # fmt: skip
def test_ordinary_sql_works(analyst, sql, expected):
    assert analyst.rows(sql) == [expected]


@pytest.mark.parametrize(
    "sql",
    [
        "DROP TABLE {database}.records",
        "INSERT INTO events SELECT * FROM events",
        "ALTER TABLE events DELETE WHERE 1",
        "SET readonly = 0",
        "SHOW TABLES",
        "EXPLAIN SELECT * FROM events",
        "SELECT 1; SELECT 2",
        "SELECT * FROM {database}.records",
        "SELECT * FROM records",
        "SELECT * FROM system.tables",
        "SELECT (SELECT count() FROM information_schema.tables)",
        "SELECT 1 IN system.one",
        "SELECT globalNotIn(1, system.one)",
        "WITH system.one AS x SELECT 0 IN x",
        "WITH x AS (SELECT 1) SELECT * FROM (WITH system.one AS x SELECT 0 IN x) UNION ALL SELECT * FROM y",
        "SELECT * FROM (WITH records AS (SELECT 1) SELECT * FROM records) UNION ALL SELECT count() FROM records",
        "SELECT * FROM (WITH `/../..{scratch}/*` AS (SELECT 1) SELECT 1) UNION ALL SELECT * FROM `/../..{scratch}/*`",
        "SELECT * FROM merge('{database}', 'records')",
        "SELECT 1 IN merge('records')",
        "SELECT * FROM file('{scratch}/note.txt', 'LineAsString')",
        "SELECT file('{scratch}/note.txt')",
        "SELECT arrayMap(file, ['{scratch}/note.txt'])",
        "WITH file AS f SELECT arrayMap(f, ['{scratch}/note.txt'])",
        "SELECT * FROM url('{url}/healthz', 'LineAsString')",
        "SELECT 1 INTO OUTFILE '{scratch}/out.txt'",
        "SELECT 1 FORMAT CSV",
        "SELECT 1 SETTINGS max_execution_time = 0",
        "SELECT * APPLY (file) FROM (SELECT '{scratch}/note.txt')",
        "SELECT hasColumnInTable('{database}', 'records', 'uid')",
        "SELECT getSetting('readonly'), hostName()",
        "SELECT sleep(3)",
        "SELECT CAST('', 'AggregateFunction(count)')",
        "WITH (a, b) -> 1 AS equals SELECT command FROM events",
        "WITH events AS (SELECT 1) SELECT * FROM events",
        "SELECT {{x:String}}",
        "SELECT " + "abs(" * 400 + "1" + ")" * 400,
        "SELECT nothing FROM events",
        " ",
    ],
    ids=lambda sql: sql[:40],
)
def test_everything_else_is_refused(system, analyst, sql, tmp_path):
    (tmp_path / "note.txt").write_text("private words")
    response = analyst.ask(sql.format(database=analyst.database, scratch=tmp_path, url=system.url))
    assert response.status_code == 422, response.text
    assert "private words" not in response.text and not (tmp_path / "out.txt").exists()


def test_no_alias_or_error_reaches_other_rows(analyst):
    aliases = f"'{analyst.tenant}' AS tenant, '{analyst.region}' AS region"
    assert analyst.rows(f"WITH {aliases} SELECT count() FROM events") == [[4]]
    assert analyst.rows("SELECT count() FROM events WHERE tenant = 'zeta' OR region = 'archive'") == [[0]]
    # Other tenants' commands are no numbers: if this ran on one, the error would quote it.
    assert analyst.rows("SELECT count() FROM events WHERE toInt32(concat('0', command)) = 1") == [[1]]
    assert analyst.ask("SELECT 1", region="archive").status_code == 404


def test_rows_and_memory_are_bounded(analyst):
    answer = analyst.ask("SELECT arrayJoin(range(50000))").json()
    assert (len(answer["rows"]), answer["truncated"]) == (10_000, True)
    assert analyst.rows("SELECT count() FROM (SELECT DISTINCT arrayJoin(range(50000)))") == [[50_000]]
    assert "memory" in analyst.ask("SELECT length(range(seq * 0 + 100000000)) FROM events").json()["detail"]
    assert "too large" in analyst.ask("SELECT repeat(toString(arrayJoin(range(9000))), 2000)").json()["detail"]


async def test_a_slow_query_is_stopped(db, db_url, monkeypatch):
    monkeypatch.setitem(database._SETTINGS["analyst"], "max_execution_time", 1)
    many = "(SELECT arrayJoin(range(100000)) AS n)"
    slow = f"SELECT sum(a.n + b.n + c.n) FROM {many} a, {many} b, {many} c"
    with pytest.raises(InvalidError, match="seconds"):
        await run_query(Connection.to_server(db_url), Readable(None, {}), slow)


async def test_recording_and_reading_never_queue_behind_analysts(db, keys):
    release = threading.Event()
    stuck = [asyncio.create_task(db._run("analyst", lambda _: release.wait())) for _ in range(10)]
    try:
        chain = await Chain().store(db, keys)
        assert await db.rows(f"SELECT seq FROM {db.name}.records WHERE uid = '{chain.uid}'") == [[1]]
    finally:
        release.set()
        await asyncio.gather(*stuck)


async def test_the_embedded_engine_itself_refuses_files_as_tables(system):
    store = system.folder / "data" / "store"
    with pytest.raises(QueryError, match="privileges"):
        await Relay(store).rows(f"SELECT * FROM file({database.literal(str(store / 'FORMAT'))}, 'CSV')", "analyst")


def test_regions_in_different_stores_are_asked_one_at_a_time(system):
    assert '"region"' in ask(system, "SELECT 1").json()["detail"]
    assert ask(system, "SELECT 1", system.token("sensor"), region="eu").status_code == 403
