"""The runner's verdict on each call is the one that the engine reaches from the record."""

import random
import shlex

import pytest

from haltline.ingest.intake import admit
from haltline.model.log import Entry
from haltline.model.times import now_us
from haltline.record.redaction.redactor import Redactor
from haltline.roles.engine.session_log import Results, SessionLog
from tests.sensor.run.tracing import compiled, fill, python, shell, tracing
from tests.support.seeds import seeds

EACH = "import os, sys\nfor path in sys.argv[1:]:\n try: {}\n except OSError: pass"


def steps(chance, home):
    documents = sorted(map(str, (home / "documents").iterdir()))
    choices = [
        lambda: "npm publish",
        lambda: "terraform apply",
        lambda: "sh -c 'npm test && git push origin'",
        lambda: "env A=1 terraform destroy",
        lambda: f"sh -c 'rm -rf {home}/old-{chance.randrange(3)}'",
        lambda: f"cat {home}/.ssh/id_rsa > copy; cat copy > /dev/null",
        lambda: f"echo x > {home}/.claude/settings.json",
        lambda: "mkdir -p made && touch made/a && rm -r made",
        lambda: shlex.join(python(EACH.format("open(path, 'w').write('new')"), *chance.sample(documents, 20))),
        lambda: shlex.join(python(EACH.format("os.unlink(path)"), *chance.sample(documents, 9))),
    ]
    return [chance.choice(choices)() for _ in range(25)]


@pytest.mark.parametrize("seed", seeds(6))
def test_the_engine_finds_what_the_runner_found(tmp_path, seed):
    chance, home = random.Random(seed), tmp_path.resolve()
    for name, count in {
        "documents": 200,
        "old-0": 30,
        "old-1": 30,
        "old-2": 3,
        "work": 1,
        ".ssh": 0,
        ".claude": 0,
    }.items():
        fill(home / name, count)
    (home / ".ssh/id_rsa").write_text("made up")
    for name in ("npm", "terraform", "git"):
        (home / name).write_text("#!/bin/sh\n")
        (home / name).chmod(0o755)
    (home / "script").write_text(f"PATH={home}:$PATH; cd {home}/work\n" + "\n".join(steps(chance, home)))
    rules, redactor, objected = compiled("default"), Redactor(bytes(32)), 0
    with tracing(shell('sh "$1" 2> /dev/null', home / "script"), home=home, rules="default") as traced:
        engine = SessionLog(traced.session)

        def judge(entry):
            entry.reply = "asked"
            engine.apply(entry, rules, "", results := Results())
            assert not results.failures
            return results.replies[0][1], [each.finding for each in results.verdicts if each.finding]

        judged = 0
        while not engine.gate.closed and (traced.running() or traced.outbox.unsent()):
            batch = traced.outbox.unsent()
            for queued, event in zip(batch, traced.events()[judged:], strict=False):
                answer, findings = judge(admit(event, traced.session, "sensor", now_us(), redactor=redactor))
                grave = [each for each in findings if each.action != "alert" and each.count == 1]
                if "outcome" not in event or "resolves" in event:
                    assert not grave, event
                    continue
                objected += 1
                assert all(each.enforced for each in grave)
                if hold := queued.question:
                    if answer.decision == "ask":
                        (approval,) = engine.gate.waiting()
                        assert approval.rule == hold.finding.rule
                        decision = chance.choice(["allow", "deny"])
                        judge(Entry.own(traced.session, approval.model_copy(update={"decision": decision}).event()))
                    else:
                        decision = answer.decision
                        assert answer.reason.startswith("refused by")
                    hold.approval_id, hold.approved, hold.decision = answer.approval_id, decision == "allow", decision
                elif event["outcome"] == "pending":
                    assert [each.rule for each in grave] == [traced.enforcer.kill.rule]
                elif event["type"] == "command":
                    assert answer.decision == "deny"
            judged += len(batch)
            if batch and not engine.gate.closed:
                traced.acknowledge(batch)
        assert bool(engine.gate.closed) == bool(traced.enforcer.kill)
    assert objected >= 3
