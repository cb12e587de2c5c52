from haltline.detect.core import Ruleset
from haltline.ingest.intake import admit, local_redactor, opening
from haltline.offline.bundles import read_bundle
from haltline.roles.engine.session_log import Results, SessionLog
from haltline.state.registrar import new_session


def test_rule_state_that_cannot_be_read_is_admitted_and_the_switch_still_works():
    rules, out = Ruleset.compile(read_bundle()), Results()
    session = new_session(approved_by="dana@example.com", region="local", home="/home/agent")
    start = opening(session, local_redactor())
    log = SessionLog.start(start)
    log.apply(start, rules, "", out)

    log = SessionLog.load(log.dump() | {"judge": {"of": "another shape"}})
    wipe = {"session_id": session.id, "type": "command", "command": "rm -rf ~"}
    log.apply(admit(wipe, session, "session", session.started), rules, "", out)
    assert log.seq == 2
    assert "kill" in [verdict.finding.action for verdict in out.verdicts if verdict.finding]
    assert [entry.event["type"] for entry in out.entries].count("gap") == 1
