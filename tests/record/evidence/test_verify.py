"""`haltline export`, `keys` and `verify`, and checkpoints kept outside."""

import json

import pytest
from typer.testing import CliRunner

from haltline.model.errors import InvalidError
from haltline_api.cli.commands import verify
from tests.record.calls import stored, verdict
from tests.record.chains import Chain
from tests.support.waiting import eventually


def test_an_active_sessions_export_verifies_offline_also_after_a_rotation(system, tmp_path):
    agent, evidence, key = system.register(), tmp_path / "evidence.jsonl", tmp_path / "key.pem"
    agent.send({"type": "command", "command": "make test"})
    agent.records("command", at_least=1)
    assert system.cli("export", agent.id, "--file", evidence).returncode == 0
    assert system.cli("keys", "rotate").returncode == 0
    key.write_text(system.cli("keys", "show").stdout)
    before, after = evidence.read_text(), system.http.get(f"/v1/sessions/{agent.id}/export").text
    assert json.loads(before.split("\n")[0])["key_id"] != json.loads(after.split("\n")[0])["key_id"]

    def check(content):
        evidence.write_text(content)
        return CliRunner().invoke(verify.app, [str(evidence), "--key", str(key)])

    assert check(before).exit_code == check(after).exit_code == 0
    edited = check(before.replace("make test", "make best"))
    assert edited.exit_code == 1 and "record 2 was edited" in edited.output
    assert {check(line).exit_code for line in before.splitlines()} == {1}
    assert isinstance(check("hello").exception, InvalidError)
    unreadable = system.cli("verify", tmp_path / "absent", "--key", key)
    assert unreadable.returncode == 2 and "absent" in unreadable.stderr


@pytest.mark.parametrize(("change", "status"), [({}, 0), ({"state": "failed"}, 1)])
def test_one_signed_document_verifies_too(keys, tmp_path, change, status):
    (tmp_path / "receipt").write_text(json.dumps(keys.sign({"type": "receipt", "state": "done"}) | change, indent=2))
    assert CliRunner().invoke(verify.app, [str(tmp_path / "receipt"), "--key", keys.public().pem()]).exit_code == status


def test_the_live_store_names_missing_sessions_and_outside_checkpoints_show_a_rollback(system, front):
    tenant, outside = "auditing", system.folder / "checkpoints.jsonl"
    whole, missing, rolled_back = (Chain(age=600, tenant=tenant, region="us").commands("ls") for _ in range(3))
    for chain in (whole, missing, rolled_back):
        stored(system, chain.register(system).deliver(system))
    unknown = Chain(tenant=tenant, region="us").deliver(system)
    about = f"uid = '{rolled_back.uid}'"
    older = eventually(lambda: front.run(f"SELECT hex(document) FROM us.proofs WHERE {about}"))
    rolled_back.commands("curl example.com").deliver(system)
    eventually(lambda: outside.exists() and rolled_back.records[-1].hash in outside.read_text(), "the checkpoint")
    assert unknown.uid in outside.read_text() and "dana" not in outside.read_text()

    vanished = f"uid IN ('{missing.uid}', '{unknown.uid}')"
    front.run(f"ALTER TABLE us.records DELETE WHERE {vanished} OR ({about} AND seq = 3)")
    front.run(f"ALTER TABLE us.proofs DELETE WHERE {vanished} OR {about}")
    row = f"'{rolled_back.uid}', 'checkpoint', '{tenant}', 'us', 2, unhex('{older}')"
    front.run(f"INSERT INTO us.proofs (uid, type, tenant, region, seq, document) SELECT {row}")

    assert "whole session is missing" in verdict(system, missing.uid)["fault"]["message"]
    assert verdict(system, rolled_back.uid)["state"] == "intact"
    token = {"HALTLINE_TOKEN": system.token("analyst", tenant=tenant)}
    result = system.cli("verify", "--live", "--checkpoints", outside, "--output", "json", env=token)
    report = json.loads(result.stdout)
    assert (result.returncode, report["sessions"]) == (1, {"intact": 1, "broken": 3})
    assert {one["uid"]: one["fault"]["seq"] for one in report["broken"]} == {
        missing.uid: 1,
        unknown.uid: 1,
        rolled_back.uid: 3,
    }
