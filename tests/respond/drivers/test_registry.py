import subprocess
import sys

import pytest

from haltline.model.errors import InvalidError
from haltline.model.sessions import Credential, Sandbox
from haltline.respond.targets import check_targets, seal, unseal
from haltline.settings import Settings
from tests.respond.drivers.steps import make_session, use


def credential(provider, ref, **more):
    return {"credentials": [{"provider": provider, "ref": ref, **more}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sandbox": {"orchestrator": "kubernets", "ref": "a/b"}}, 'sandbox: unknown orchestrator.*mean "kubernetes"'),
        ({"sandbox": {"orchestrator": "kubernetes", "ref": "box"}}, "NAMESPACE/POD"),
        ({"sandbox": {"orchestrator": "kubernetes", "ref": "a/../b"}}, "NAMESPACE/POD"),
        ({"sandbox": {"orchestrator": "kubernetes", "ref": "a/b", "options": {"uuid": "1"}}}, 'mean "uid"'),
        ({"sandbox": {"orchestrator": "docker", "ref": "../info"}}, "name or id"),
        (credential("run", "x"), "credentials.0: unknown provider"),
        (credential("vault", "static-role:../sys/x"), "a Vault ref is"),
        (credential("vault", "accessor:hvs.madeup"), "accessor, not the token"),
        (credential("aws", "role-session:agents/*"), "an AWS ref is"),
        (credential("github", "token:ci"), '"secret" must hold'),
        (credential("github", "token:ghp_madeup"), 'not in "ref"'),
        (credential("github", "deploy-key:acme/../7"), "a GitHub ref is"),
    ],
)
def test_a_malformed_target_is_refused_at_registration(fields, cause):
    with pytest.raises(InvalidError, match=cause):
        check_targets(make_session(**fields))


@pytest.mark.parametrize(
    ("target", "env", "cause"),
    [
        (Sandbox(ref="a"), {}, "HALTLINE_ORCHESTRATOR_URL is not set"),
        (Sandbox(ref="a"), {"HALTLINE_ORCHESTRATOR_URL": "127.0.0.1:1"}, "HALTLINE_ORCHESTRATOR_URL: must be a URL"),
        (Sandbox(ref="a"), {"HALTLINE_ORCHESTRATOR_SECRET": "whsec_!"}, "HALTLINE_ORCHESTRATOR_SECRET: must be"),
        (Sandbox(orchestrator="kubernetes", ref="a/b"), {}, "HALTLINE_KUBERNETES_URL is not set"),
        (Sandbox(orchestrator="docker", ref="a"), {}, "HALTLINE_DOCKER_URL is not set"),
        (Credential(provider="vault", ref="accessor:a"), {}, "HALTLINE_VAULT_URL"),
    ],
)
async def test_a_driver_without_its_settings_names_them(targets, monkeypatch, target, env, cause):
    use(monkeypatch, env)
    with pytest.raises(InvalidError, match=cause):
        targets.driver(target)


def test_a_secret_opens_only_for_its_session_and_key():
    settings = Settings.load()
    session = seal(make_session(credentials=[{"ref": "a", "secret": "pw-for-test"}, {"ref": "b"}]), settings)
    sealed, plain = session.credentials
    assert "pw-for-test" not in session.model_dump_json()
    assert (unseal(sealed, session, settings), plain.secret) == ("pw-for-test", None)
    for owner, key in ((make_session(uid="other"), settings), (session, Settings(secret_key="other" * 10))):
        with pytest.raises(InvalidError, match="cannot decrypt"):
            unseal(sealed, owner, key)


def test_a_third_partys_driver_is_found_by_its_entry_point(tmp_path):
    (tmp_path / "nomad-1.dist-info").mkdir()
    (tmp_path / "nomad-1.dist-info/METADATA").write_text("Name: nomad\nVersion: 1\n")
    (tmp_path / "nomad-1.dist-info/entry_points.txt").write_text("[haltline.orchestrators]\nnomad = nomad:Nomad\n")
    (tmp_path / "nomad.py").write_text(
        "from haltline.respond.targets import Orchestrator\n"
        "class Nomad(Orchestrator):\n"
        "    validate = classmethod(lambda cls, target: print('validated', target.ref))\n"
    )
    script = (
        "from haltline.respond.targets import Registration, check_targets\n"
        "check_targets(Registration(approved_by='dana', sandbox={'orchestrator': 'nomad', 'ref': 'job-1'}))"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "validated job-1\n", result.stderr
