import hashlib
import re
import shlex

import pytest

from haltline.model.drills import AGENT
from haltline.model.errors import InvalidError
from haltline.reports.sample import Week
from tests.reports.reading import HONEST
from tests.support.system import bearer


def drawn(report):
    return [session["uid"] for session in report["sessions"]]


def sign(tenant, **body):
    return tenant.system.http.post("/v1/reports/sample/sign-off", json=body, headers=bearer(tenant.analyst))


def test_a_seed_gives_one_sample_that_anyone_can_draw_again(tenant):
    agents = [tenant.register(region=region) for region in ("eu", "us") * 6]
    tenant.register(agent=AGENT)
    tenant.sense(f"{tenant.name}-stray", HONEST[0])
    uids = [tenant.system.get(f"/v1/sessions/{agent.id}")["uid"] for agent in agents]
    for seed in ("a", "b"):
        report = tenant.report("sample", seed=seed, size=5)
        assert drawn(report) == sorted(uids, key=lambda uid: hashlib.sha256(f"{seed}/{uid}".encode()).digest())[:5]
        assert (report["population"], report["week_over"]) == (12, False)
    assert tenant.report("sample", week="2020-W01")["sessions"] == []


def test_the_pages_own_command_files_a_sign_off_in_each_sessions_record(tenant):
    mine, other = tenant.register(approved_by="Ana@example.com"), tenant.register(region="us")
    tenant.sense(other.id, *HONEST, {"type": "network", "direction": "listen", "port": 8080})
    command = shlex.split(re.search(r"haltline (report sign-off .*)", tenant.page("sample", seed="-s").text)[1])
    done = tenant.system.cli(*command, "--concern", f"{other.id}=odd host", env={"HALTLINE_TOKEN": tenant.analyst})
    assert done.returncode == 0, done.stderr
    [filed], [plain] = other.records("sign_off", 1), mine.records("sign_off", 1)
    assert (filed["by"], filed["concern"], filed["origin"]) == ("ana@example.com", "odd host", "haltline")
    assert other.id not in str(plain) and "odd host" not in str(plain)
    report = tenant.report("sample", seed="-s")
    [signed] = report["sign_offs"]
    assert [signed[name] for name in ("this_sample", "sessions", "concerns", "approved_by_reviewer")] == [True, 2, 1, 1]
    [session] = [each for each in report["sessions"] if each["id"] == other.id]
    assert (session["activity"]["file"], session["activity"]["hosts"]) == (2, ["packages.example.com"])
    assert "odd host" in tenant.page("sample", seed="-s").text
    assert [each["this_sample"] for each in tenant.report("sample", seed="other")["sign_offs"]] == [False]
    assert tenant.report("controls")["figures"]["weekly_samples"] == {
        "signed_off": [report["week"]],
        "not_signed_off": [],
    }


def test_only_the_sample_that_was_shown_can_be_signed(tenant):
    assert sign(tenant, sample=tenant.report("sample")["id"]).status_code == 409
    tenant.register()
    shown = tenant.report("sample")["id"]
    assert "is not in the sample" in sign(tenant, sample=shown, concerns={"nobody": "x"}).json()["detail"]
    tenant.register()
    assert sign(tenant, sample=shown).status_code == 409


@pytest.mark.parametrize(
    ("written", "name"), [("2026-w51", "2026-W51"), ("2026-12-20", "2026-W51"), ("2027-01-03", "2026-W53")]
)
def test_weeks_are_iso_weeks(written, name):
    assert Week.parse(written).name == name


@pytest.mark.parametrize("written", ["2025-W53", "soon", "9999-12-31", "0001-01-01", "2026"])
def test_a_week_that_is_none_is_refused(written):
    with pytest.raises(InvalidError, match="week: expected"):
        Week.parse(written)
