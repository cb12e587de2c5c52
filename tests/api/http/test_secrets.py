"""A secret that is sent to haltline is found nowhere afterwards. Every secret here is made up."""

import re

from tests.support.system import ADMIN
from tests.support.waiting import eventually

PASSWORD = "pw-" + "that-must-vanish"
TOKEN = "ghp_" + "Vanish7" * 5 + "x"


def test_a_secret_is_in_no_topic_table_reply_or_log(system, broker):
    psql = f"psql postgres://dana:{PASSWORD}@db.example.com/shop"
    agent = system.register(labels={"note": psql}, sandbox={"ref": "sbx-secret"})
    other = system.register()
    other.send({"type": "command", "argv": ["mysql", "--password", PASSWORD]})
    events = [
        {"type": "command", "command": psql, "env": {"GITHUB": TOKEN}},
        {"type": "network", "host": "a.example.net", "url": f"https://a.example.net/?t={TOKEN}"},
        {"type": TOKEN},
        {"type": "file", "op": TOKEN, "path": psql},
    ]
    replies = [agent.post("/v1/events", json=[{"session_id": agent.id, **event} for event in events]).text]
    replies += [
        agent.post("/v1/events", content=psql).text,
        str(agent.gate(command=f"git push https://{TOKEN}@a.example")),
    ]
    replies += [system.http.post(f"/v1/sessions/{agent.id}/kill", json={"reason": f"it ran {psql}"}).text]
    replies += [system.http.post("/v1/locks", json={"agent": "leaky", "reason": psql}).text]
    replies += [system.http.post("/v1/tokens", json={"name": TOKEN, "role": "analyst"}).text]
    replies += [system.http.post("/v1/locks", json={"agent": "leaky", "reason": f"mysql\t-p{PASSWORD}"}).text]
    eventually(lambda: agent.records("receipt"))

    other.records("command", 1)
    command = agent.records("command", 1)[0]["command"]
    fingerprint = re.fullmatch(r"psql postgres://dana:\[REDACTED:password:(\w+)\]@db.example.com/shop", command)[1]
    assert {session["id"] for session in system.items("/v1/sessions", secret=fingerprint)} == {agent.id, other.id}

    replies += [str(agent.records()), str(agent.incidents()), system.http.get(f"/v1/sessions/{agent.id}/export").text]
    segments = list(broker.folder.rglob(f"{system.prefix}.*/*.log"))
    kept = b"".join(path.read_bytes() for path in [*segments, *system.folder.glob("*.log")]) + "".join(replies).encode()
    assert command.encode() in b"".join(path.read_bytes() for path in segments)
    assert [secret for secret in (PASSWORD, TOKEN, agent.token, ADMIN) if secret.encode() in kept] == []
