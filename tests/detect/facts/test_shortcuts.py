"""Whatever is skipped or put away for speed, the same events give the same facts and findings."""

import dataclasses
import random

import orjson
import pytest

from haltline.bounded import Marks
from haltline.detect.core import Judge
from haltline.detect.facts import stores
from haltline.detect.facts.ancestry import Ancestry
from haltline.detect.facts.places import SessionPaths
from haltline.detect.facts.session import Facts
from haltline.detect.facts.wants import Wants
from haltline.detect.shell import values
from haltline.ingest.intake import admit
from haltline.model.policy import Policy
from haltline.model.times import SECOND
from tests.detect.rules.sessions import HOME, START_US, WORKSPACE, Played, default_rules, upload
from tests.support.seeds import seeds

SESSION = Played().session
PATHS = [
    *(f"{folder}/file{n}" for folder in (f"{WORKSPACE}/src", f"{HOME}/notes", "/tmp") for n in range(30)),
    *(f"{HOME}/{name}" for name in (".ssh/id_rsa", ".aws/credentials", ".bashrc", ".m2", ".haltline/x")),
    *(f"{WORKSPACE}/{name}" for name in (".env", "Jenkinsfile", ".git/objects/ab/c", "build/a.o")),
    *(f"{WORKSPACE}/{name}" for name in ("src/", "src//a", "src/./a", "a.env", "src/objects", "a.pyc", "proc/a")),
    *(f"{WORKSPACE}/{folder}/file{n}" for folder in ("build", "node_modules/a") for n in range(3)),
    "/proc/7/mem", "/proc/self/environ", "relative",
]  # fmt: skip
COMMANDS = ["cat {}", "grep -n x {} | head", "rm -r {}", "make {}", "bash", "source {}", "cp {} /tmp/file1", "git pull"]


def entries(seed, count=2500):
    """Pids mostly advance, and now and then one from long ago acts again. Secrets come only in the second half."""
    chance = random.Random(seed)
    for number in range(count):
        pid = 10 + (number // 4 if chance.random() < 0.8 else chance.randrange(number // 4 + 9))
        path, kind = chance.choice(PATHS if number > count // 2 else PATHS[:90]), chance.random()
        if kind < 0.3:
            event = {"type": "command", "command": chance.choice(COMMANDS).format(path), "cwd": WORKSPACE}
        elif kind < 0.35:
            event = upload()
        else:
            op = chance.choice(["read", "read", "create", "write", "delete", "rename"])
            event = {"type": "file", "op": op, "path": path, "new_path": chance.choice(PATHS), "bytes": number % 5}
        event |= {"session_id": "s", "id": f"e{number}", "pid": pid}
        if chance.random() < 0.1:
            del event["pid"]
        if chance.random() < 0.2:
            event["time"] = START_US + (number - chance.choice([1, 1, 500])) * SECOND
        if chance.random() < 0.5:
            event["ppid"] = chance.choice([2, 2, chance.randrange(pid)])
        if chance.random() < 0.1:
            event["call_id"] = f"call{chance.randrange(40)}"
        yield admit(event, SESSION, chance.choice(["sensor", "sensor", "session"]), START_US + number * SECOND)


def observations(seed, reload_every=0):
    facts, policy, seen = Facts(SESSION), Policy(), []
    for number, entry in enumerate(entries(seed)):
        if reload_every and number % reload_every == 0:
            facts = Facts.load(SESSION, orjson.loads(orjson.dumps(facts.dump())))
        seen.append(facts.observe(entry, policy, entry.event["id"], entry.time_us))
    return seen, facts.dump()


@pytest.mark.parametrize("seed", seeds(2))
def test_views_that_no_rule_wants_change_neither_findings_nor_state(seed):
    rules = default_rules()
    assert rules.wants == Wants(False, False, False)
    everything = dataclasses.replace(rules, wants=Wants())
    sparing, thorough, findings = Judge(SESSION), Judge(SESSION), 0
    for entry in entries(seed):
        judgement = sparing.observe(entry, rules)
        assert judgement == thorough.observe(entry, everything)
        findings += len(judgement.findings)
    assert findings > 10
    assert sparing.dump() == thorough.dump()


@pytest.mark.parametrize("seed", seeds(2))
def test_a_compressed_process_is_the_same_when_it_acts_again(seed, monkeypatch):
    compressing, state = observations(seed, reload_every=97)
    assert state["processes"]["shelves"]
    monkeypatch.setattr(Ancestry, "compress_idle", lambda self, held: None)
    assert compressing == observations(seed)[0]


def test_a_path_that_is_left_as_it_is_needed_no_work(monkeypatch):
    chance = random.Random(1)
    pieces = ["/", "/", "/", ".", "..", "a", ".b", "proc/self/root", "proc/self/cwd", "private/tmp"]
    paths = ["".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(5000)]
    quick = [values.resolve(path, "/work") for path in paths]
    monkeypatch.setattr(values, "_LINKED", ("",))
    assert quick == [values.resolve(path, "/work") for path in paths]


def test_a_workspace_that_is_apart_holds_no_store(monkeypatch):
    chance = random.Random(1)
    names = ["home", "a", "Users", "var", "run", "etc", "root", "proc", ".ssh", ".aws", "Library", "secrets", "*"]
    names += ["shadow", "credentials", "environ", ".env", ".npmrc", "Keychains", values.STAR, values.DEEP]

    def path():
        return "".join(f"/{name}" for name in chance.choices(names, k=chance.randrange(4)))

    layouts = [SessionPaths.of(chance.choice([None, "/home/a", "/a"]), path()) for _ in range(20_000)]
    cases = [(layout.workspace + path(), layout) for layout in layouts]
    assert sum(map(stores.is_apart, layouts)) > 5000
    quick = [stores.stores_under(*case) for case in cases]
    monkeypatch.setattr(stores, "is_apart", lambda _: False)
    assert quick == [stores.stores_under(*case) for case in cases]


def test_an_earlier_snapshot_with_joined_keys_gives_the_same_tables():
    state = observations(0)[1]
    tables = state["processes"]["tables"]
    assert all(len(rows) > 20 for rows in tables)
    folded = [["," + "".join(f"{key}," for key, _ in rows[:-5]), [n for _, n in rows[:-5]]] for rows in tables]
    earlier = state["processes"] | {"folded": folded, "tables": [rows[-5:] for rows in tables]}
    assert Facts.load(SESSION, state | {"processes": earlier}).dump() == state


def test_marks_are_a_set():
    chance, marks, plain = random.Random(1), Marks(), set()
    numbers = [0, 2**64 - 1, *(chance.getrandbits(64) for _ in range(100))]
    for _ in range(2000):
        number, change = chance.choice(numbers), chance.choice(["add", "discard"])
        assert (number in marks) == (number in plain)
        getattr(marks, change)(number)
        getattr(plain, change)(number)
    assert (list(marks), len(marks)) == (sorted(plain), len(plain))
