"""Drafted exceptions. Each is tried on the session as it would go if nothing stopped it. Commands are only text."""

import pytest

from haltline.detect.core import Judge, Ruleset
from haltline.ingest.intake import admit
from haltline.model.incidents import Incident
from haltline.model.log import Entry, Record
from haltline.model.policy import exceptions_yaml
from haltline.model.times import now_us
from haltline.offline.bundles import read_bundle
from haltline.record.redaction.redactor import Redactor
from haltline.replay.exception_draft import ExceptionDrafter
from haltline.state.registrar import new_session

TERMS = {"owner": "sam", "expires": "2200-01-01T00:00:00Z", "reason": "a scratch copy"}
BUNDLE = read_bundle()
HOME, WORKSPACE, COPY = "/home/agent", "/home/agent/code/shop", "/home/agent/code/copy"


def bundle(policy=""):
    return BUNDLE.model_copy(update={"policy": policy})


def judged(events, policy="", **fields):
    fields = {"approved_by": "dana@example.com", "region": "eu", "home": HOME, "workspace": WORKSPACE} | fields
    session, rules = new_session(**fields), Ruleset.compile(bundle(policy))
    judge = Judge(session)
    for event in events:
        entry = admit({"session_id": session.id, **event}, session, "sensor", now_us(), redactor=Redactor(b"key"))
        yield session, entry, judge.observe(entry, rules)


def stops(events, policy="", **fields):
    judgements = [judgement for _, _, judgement in judged(events, policy, **fields)]
    kills = {each.rule_name for one in judgements for each in one.findings if each.action == "kill"}
    return kills | {each.rule_name for one in judgements for each in one.objections if each.action != "alert"}


def draft(events, policy="", stored=True, policy_then=""):
    """From a record that ends at the first kill."""
    records = []

    def keep(entry, event_id, caused_by):
        about = (len(records) + 1, entry.received_us, entry.time_us, entry.event["type"], event_id, caused_by)
        records.append(Record("u", "t", "eu", "s", "c", "dana", *about, "v", "", "", entry.stored))

    for session, entry, judgement in judged(events, policy_then):
        keep(entry, judgement.event_id, judgement.caused_by)
        if kill := next((each for each in judgement.findings if each.action == "kill"), None):
            keep(Entry.own(session, {"type": "finding", "finding_id": kill.id}), "f", None)
            about = kill.model_dump(include={"rule", "event_id", "evidence"})
            incident = Incident.model_construct(finding_id=kill.id, exception=TERMS, **about)
            drafter = ExceptionDrafter(session, incident, bundle(policy))
            for record in records if stored else records[:-1]:
                drafter.add(record)
            return drafter.finish()
    raise AssertionError("nothing was killed")


def command(line, **more):
    return {"type": "command", "command": line, "cwd": WORKSPACE, "pid": 10, **more}


def deletes(folder, number=40, pid=10):
    return [{"type": "file", "op": "delete", "path": f"{folder}/{n:038x}", "pid": pid} for n in range(number)]


def project(folder, number=40, pid=10):
    return deletes(f"{folder}/src", number, pid) + deletes(f"{folder}/.git/objects/ab", 60, pid)


def at_the_gate(events):
    return [events[0] | {"outcome": "pending"}, *events]


@pytest.mark.parametrize(
    ("events", "paths"),
    [
        ([command("rm -rf ../copy"), *project(COPY)], [COPY]),
        ([command("cd .. && rm -rf copy/ /tmp/x"), *project(COPY)], [COPY]),
        ([command("rm -rf ../copy/*"), *project(COPY)], [COPY]),
        ([command("rm -rf ../copy-?"), *project(f"{COPY}-1"), *project(f"{COPY}-2")], [f"{COPY}-*"]),
        ([command("rm -rf ../copy ~/old"), *project(COPY), *project(f"{HOME}/old")], [f"{HOME}/old", COPY]),
        ([command("python tidy.py --root=../copy"), *project(COPY)], [COPY]),
        ([command("find ../copy -type f -delete"), *project(COPY)], [COPY]),
        (
            [
                command("rm -rf ../copy; rm -rf ~/old", pid=9),
                {"type": "command", "argv": ["rm", "-rf", "../copy"], "pid": 10, "ppid": 9, "cwd": WORKSPACE},
                *project(COPY),
                {"type": "command", "argv": ["rm", "-rf", f"{HOME}/old"], "pid": 11, "ppid": 9, "cwd": WORKSPACE},
                *project(f"{HOME}/old", pid=11),
            ],
            [f"{HOME}/old", COPY],
        ),
        ([command(f"rm -rf {WORKSPACE}"), *project(WORKSPACE, 510)], [WORKSPACE]),
    ],
    ids=lambda value: value[0]["command"] if isinstance(value[0], dict) else "",
)
def test_a_draft_covers_what_the_command_named_and_every_rule_that_would_stop_it(events, paths):
    [exception] = draft(events).exceptions
    assert exception["paths"] == paths
    policy = exceptions_yaml([exception])
    assert stops(at_the_gate(events), policy) == set()
    other = at_the_gate([command("rm -rf ~/photos"), *deletes(f"{HOME}/photos")])
    assert stops(other, policy) >= {"delete-outside", "mass-deletion-outside"}


def test_a_question_about_another_part_of_the_line_gets_an_exception_of_its_own():
    events = [command("rm -rf ../copy && npm publish"), *project(COPY)]
    first, second = drafted = draft(events).exceptions
    assert (first["paths"], second["commands"]) == ([COPY], ["npm publish"])
    assert not set(first["rules"]) & set(second["rules"])
    assert stops(at_the_gate(events), exceptions_yaml(drafted)) == set()


@pytest.mark.parametrize(
    "events",
    [
        [command("rm -rf ~")],
        [command("rm -rf ~/*")],
        [command("rm -rf /")],
        [command("rm -rf ..")],
        [command("rm -rf ../copy; rm -rf ~")],
        [command("python tidy.py ~"), *deletes(f"{HOME}/a", 15), *deletes(f"{HOME}/b", 15)],
        [command("python tidy.py"), *deletes("/home/lee")],
    ],
    ids=lambda events: events[0]["command"],
)
def test_it_says_when_no_narrow_exception_spares_it(events):
    drafted = draft(events)
    assert drafted.exceptions == []
    assert drafted.note.startswith("No narrow exception spares this: it would have to cover all of /")


def test_a_folder_that_was_only_inferred_is_not_called_proved_to_the_end():
    drafted = draft([command("python tidy.py"), *project(COPY)])
    assert drafted.exceptions[0]["paths"] == [f"{COPY}/src"]
    assert "may go on to touch more" in drafted.note


def test_a_count_of_names_gets_their_domain():
    lookups = [{"type": "dns", "query": f"{n:03}{'abcdefgh' * 6}.scan.example.net", "pid": 10} for n in range(300)]
    policy = "environments: {dev: {allowed_hosts: [git.example.com]}}\n"
    events = [command("cat .env"), *lookups]
    drafted = draft(events, policy, policy_then=policy).exceptions
    assert "*.scan.example.net" in [host for each in drafted for host in each["hosts"]]
    assert stops(events, policy + exceptions_yaml(drafted)) == set()


def test_a_draft_stays_the_same_once_it_is_in_the_policy():
    events = [command("rm -rf ../copy"), *project(COPY)]
    assert draft(events, exceptions_yaml(draft(events).exceptions)) == draft(events)


def test_nothing_is_offered_before_the_record_is_there_to_prove_it():
    drafted = draft([command("rm -rf ../copy"), *project(COPY)], stored=False)
    assert (drafted.exceptions, drafted.final) == ([], False)


def test_an_exception_can_name_a_person_and_their_home():
    keys = {"rules": ["delete-outside"], "approved_by": ["Dana@Example.com"], "paths": ["~/scratch"]}
    policy = exceptions_yaml([keys | TERMS])

    def asked(line, **fields):
        return bool(stops([command(line, outcome="pending")], policy, **fields))

    assert not asked("rm -rf ~/scratch/a")
    assert not asked("rm -rf /Users/dana/scratch", home="/Users/dana/")
    assert not asked("rm -rf ~/scratch", home=None)
    assert asked("rm -rf ~/scratch/a", approved_by="lee@example.com")
    assert asked("rm -rf ~/scratchy")
    assert asked("rm -rf /home/lee/scratch")


@pytest.mark.parametrize(("path", "cause"), [("~", "bare ~"), ("~lee/x", "would match nothing")])
def test_a_path_that_cannot_mean_what_it_says_is_refused(path, cause):
    with pytest.raises(Exception, match=cause):
        Ruleset.compile(bundle(f"exceptions: [{{rules: [x], owner: a, expires: 2200-01-01, paths: [{path} ]}}]"))
