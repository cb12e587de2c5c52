from pathlib import Path

import psutil
import pytest

from tests.record.calls import metric, rows, seqs, stored
from tests.record.chains import Chain, finding, produce
from tests.support.system import bearer
from tests.support.waiting import eventually

both_stores = pytest.mark.parametrize("region", ["eu", "us"])


@both_stores
def test_events_with_one_time_come_once_each_and_in_order(system, region):
    agent = system.register(region=region)
    agent.send(*({"type": "command", "command": f"echo {n}", "time": 1_700_000_000} for n in range(250)))
    agent.records("command", at_least=250)

    paged = system.items(f"/v1/sessions/{agent.id}/events", limit=100, type="command")
    assert [record["command"] for record in paged] == [f"echo {n}" for n in range(250)]
    assert (paged[0]["region"], paged[0]["approved_by"]) == (region, "dana@example.com")
    assert system.get(f"/v1/sessions/{agent.id}/events", limit=250, type="command")["next"] is None
    export = system.http.get(f"/v1/sessions/{agent.id}/export").text
    places = [export.index(f'"echo {n}"') for n in range(250)]
    assert places == sorted(places)


def test_a_regions_rows_are_only_in_its_own_store(system, front):
    here, there = (stored(system, Chain(region=name).register(system).deliver(system)) for name in ("eu", "us"))
    assert front.run(f"SELECT uid FROM us.records WHERE uid IN ('{here.uid}', '{there.uid}')") == there.uid


def test_very_large_records_make_short_pages(system):
    chain = Chain().commands(*(letter * 900_000 for letter in "abcdefghijklmnopqrst")).register(system)
    for start in range(0, 21, 7):
        chain.deliver(system, chain.records[start : start + 7])
    assert seqs(system, stored(system, chain).id) == list(range(1, 22))
    assert system.get(f"/v1/sessions/{chain.id}/events")["next"]
    system.http.delete(f"/v1/sessions/{chain.id}").raise_for_status()


def test_a_folded_finding_is_listed_once_with_its_latest_count(system):
    near = Chain(tenant="folding").add(finding("a"), finding("b", rule="upload", action="kill"), finding("a", 7))
    far = Chain(tenant="folding", region="us").add(finding("c"))
    for chain in (near, near, far):
        stored(system, chain.register(system).deliver(system))

    def listed(**filters):
        return [(item["id"], item["count"]) for item in system.items("/v1/findings", tenant="folding", **filters)]

    assert listed(session_id=near.id) == [("a", 7), ("b", 1)]
    assert listed(limit=1) == [("a", 7), ("b", 1), ("c", 1)] == listed(limit=2, order="newest")[::-1]
    assert listed(action="kill") == listed(rule="upload") == [("b", 1)]
    assert listed(session_id="unknown") == []
    assert rows(system, "SELECT id, count FROM findings WHERE tenant = 'folding' ORDER BY id", region="eu") == [
        ["a", 7],
        ["b", 1],
    ]


@both_stores
def test_sessions_are_found_by_what_they_did(system, region):
    tenant = f"search-{region}"
    busy = Chain(tenant=tenant, region=region).add(
        {"type": "command", "argv": ["psql", "--password", "[REDACTED:password:0123456789ab]"]},
        {"type": "file", "op": "rename", "path": "/srv/100%_done", "new_path": "/tmp/it's here"},
        {"type": "network", "url": "https://Drop.Example.net:8443/x", "ip": "192.0.2.7"},
        {"type": "dns", "query": "tunnel.example.org."},
    )
    quiet = Chain(tenant=tenant, region=region).add({"type": "file", "op": "read", "path": "/srv/100 is done"})
    for chain in (busy, quiet):
        stored(system, chain.register(system).deliver(system))

    def found(**criteria):
        return [
            item["id"]
            for item in system.http.get("/v1/sessions", params={"tenant": tenant, **criteria}).json()["items"]
        ]

    for host in ("drop.example.net", "Example.NET", "192.0.2.7", "tunnel.example.org"):
        assert found(host=host) == [busy.id]
    assert found(command="PSQL --pass") == found(secret="0123456789ab", path="it's") == [busy.id]
    assert found(path="100%_done") == [busy.id]
    assert found(host="ample.net") == found(command="psql", path="is done") == []
    assert system.http.get("/v1/sessions", params={"secret": "hunter2"}).status_code == 422


def test_what_is_out_of_scope_is_not_there(system):
    chain = stored(system, Chain(tenant="acme").add(finding("f")).register(system).deliver(system))
    for token in (system.token("analyst", tenant="other"), system.token("analyst", tenant="acme", regions=["us"])):
        for route in ("events", "export"):
            assert system.http.get(f"/v1/sessions/{chain.id}/{route}", headers=bearer(token)).status_code == 404
        for route in ("findings", f"findings?session_id={chain.id}", "verification"):
            assert chain.id not in system.http.get(f"/v1/{route}", headers=bearer(token)).raise_for_status().text


@pytest.mark.parametrize("cursor", ["e30", "LTE", "dHJ1ZQ", "WzEsMl0"])
def test_a_made_up_cursor_is_refused(system, cursor):
    agent = system.register()
    for route in (f"sessions/{agent.id}/events", "findings", "verification"):
        assert system.http.get(f"/v1/{route}", params={"cursor": cursor}).status_code == 422


def test_what_the_engine_did_not_write_stops_nothing(system):
    chain = Chain(region="archive").commands("ls").register(system)
    first, second = (record.encode() for record in chain.records)
    mistyped = second.replace(b",2,", b',"two",', 1)
    produce(system, "records", "archive", chain.uid, b"\n".join([first, b"\xff junk", b"{}\t{}", mistyped, second]))
    assert seqs(system, stored(system, chain).id) == [1, 2]
    eventually(lambda: metric(system, "haltline_recorder_unreadable_total", region="archive") == 3)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads a process's memory map")
def test_only_the_recorder_loads_the_embedded_engine(system):
    system.get("/v1/findings")

    def loads(role):
        return any("chdb" in area.path for area in psutil.Process(system.processes[role].process.pid).memory_maps())

    assert loads("recorder") and not loads("api")
    assert (system.folder / "data" / "store").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_the_embedded_store_survives_kill_9_and_takes_what_came_meanwhile(system):
    chain = stored(system, Chain().commands("before").register(system).deliver(system))
    system.kill("recorder")
    assert system.http.get(f"/v1/sessions/{chain.id}/events").status_code == 503
    chain.commands("meanwhile").deliver(system, chain.records[2:])
    system.start("recorder")
    eventually(lambda: system.http.get(f"/v1/sessions/{chain.id}/events").is_success, "the recorder")
    assert seqs(system, stored(system, chain).id) == [1, 2, 3]
    assert system.get("/v1/verification", session_id=chain.id)["items"][0]["state"] == "intact"
