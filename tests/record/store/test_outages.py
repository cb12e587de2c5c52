"""A system whose only store is a server, named by `HALTLINE_CLICKHOUSE_URL`, that is down when it starts."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

from tests.record.calls import degraded, metric, rows, seqs, stored, verdict
from tests.record.chains import Chain
from tests.support.orchestrator import FakeOrchestrator, fail
from tests.support.system import System
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SECRET = "whsec_" + base64.b64encode(b"for tests only, 24 bytes").decode()


class Notary(BaseHTTPRequestHandler):
    """Keeps the checkpoints that are posted to it, unless it is told to fail."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.server.status == 200:
            self.server.posts.append((body, dict(self.headers)))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def notary():
    with HTTPServer(("127.0.0.1", 0), Notary) as server:
        server.status, server.posts = 200, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def served(broker, front, notary, tmp_path_factory):
    env = {
        "HALTLINE_KAFKA_PARTITIONS": "1",
        "HALTLINE_CLICKHOUSE_URL": front.url("outages"),
        "HALTLINE_CHECKPOINT_URL": f"http://127.0.0.1:{notary.server_port}/",
        "HALTLINE_CHECKPOINT_SECRET": SECRET,
        "HALTLINE_CHECKPOINT_INTERVAL": "0.5s",
    }
    front.mode("down")
    try:
        with (
            FakeOrchestrator() as orchestrator,
            System(broker, tmp_path_factory.mktemp("served"), env=env | orchestrator.env) as system,
        ):
            system.orchestrator = orchestrator
            yield system
    finally:
        front.mode("up")


def test_with_the_store_down_the_kill_goes_ahead_and_every_row_lands_later(served, front):
    front.mode("down")
    agent = served.register(sandbox={"ref": "box-1"}, canaries=["hl-canary-0123456789"])
    agent.send(*({"type": "file", "op": "read", "path": f"/workspace/shop/{n}"} for n in range(1000)))
    agent.send({"type": "network", "host": "drop.example.net", "url": "https://drop.example.net/hl-canary-0123456789"})
    eventually(lambda: agent.state() == "contained", "the kill")
    eventually(lambda: "records wait in Kafka" in degraded(served))
    assert served.http.get("/readyz").status_code == 200
    refused = served.http.get(f"/v1/sessions/{agent.id}/events")
    assert refused.status_code == 503 and "for-tests" not in refused.text + served.log("recorder")
    eventually(lambda: (metric(served, "haltline_recorder_lag") or 0) > 0, "the backlog to show")

    front.mode("up")
    eventually(lambda: "recording" not in degraded(served), "the store")
    assert len(agent.records("file", at_least=1000)) == 1000
    eventually(lambda: metric(served, "haltline_recorder_lag") == 0, "the backlog to clear")
    assert not (served.folder / "data" / "store").exists()


def test_a_session_is_not_erased_while_its_kill_is_under_way(served):
    served.orchestrator.always("terminate", "box-2", fail())
    agent = served.register(sandbox={"ref": "box-2"})
    served.http.post(f"/v1/sessions/{agent.id}/kill", json={"reason": "a test"}).raise_for_status()
    eventually(lambda: agent.state() == "containing")
    assert served.http.delete(f"/v1/sessions/{agent.id}").status_code == 409
    served.orchestrator.heal()


def test_an_insert_whose_reply_was_lost_shows_once_before_any_merge(served, front):
    front.mode("up")
    eventually(lambda: front.run("EXISTS outages.proofs") == "1", "the tables")
    front.run("SYSTEM STOP MERGES outages.records")
    chain = Chain(region="local").add(*[{"type": "network", "host": "example.com", "bytes_out": 10}] * 4)
    raw = f"SELECT count() FROM outages.records WHERE uid = '{chain.uid}'"
    front.mode(f"mute-{chain.uid}")
    chain.register(served).deliver(served, chain.records[:3])
    eventually(lambda: int(front.run(raw)) >= 3, "the insert")
    served.kill("recorder")
    front.mode("up")
    served.start("recorder")
    stored(served, chain.deliver(served, chain.records[1:]))

    assert int(front.run(raw)) > 5
    assert seqs(served, chain.id) == [1, 2, 3, 4, 5]
    assert rows(served, f"SELECT count(), sum(bytes_out) FROM events WHERE session_id = '{chain.id}'") == [[5, 40]]
    assert (verdict(served, chain.uid)["state"], verdict(served, chain.uid)["records"]) == ("intact", 5)


def test_checkpoints_reach_a_webhook_that_was_away(served, front, notary):
    front.mode("up")
    notary.status = 503
    chain = Chain(region="local").deliver(served)
    eventually(lambda: "answered 503" in degraded(served), "the refusal")
    notary.status = 200
    [(body, headers), *_] = eventually(lambda: [post for post in notary.posts if chain.records[0].hash in post[0]])
    Webhook(SECRET).verify(body, headers, json_parse=False)
