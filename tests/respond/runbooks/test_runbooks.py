import pytest

from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError
from haltline.offline.bundles import read_bundle
from haltline.respond.runbooks.definitions import Runbooks, check_runbooks


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("{action: terminat}", r"own.yml:4: steps.1.action: Input should be 'freeze'"),
        ("{action: rotate, dedline: 5s}", r'own.yml:4: .*unknown key "dedline"; did you mean "deadline"'),
        ("{action: rotate, deadline: 5}", r"own.yml:4: .*not a duration"),
        ("{action: rotate, optional: true}", r"own.yml:4: .*rotate cannot be optional"),
        ("{action: webhook}", r'own.yml:4: .*needs "url"'),
        ("{action: webhook, url: 'file:///etc/passwd'}", r"own.yml:4: .*starts with http"),
        ("{action: notify}", r'own.yml:4: .*needs "message"'),
        ("{action: rotate, url: 'http://a'}", r"own.yml:4: .*only a webhook step"),
        ("{action: snapshot}", r"own.yml:1: snapshot must come before terminate"),
        ("{action: terminate}", r"own.yml:1: needs exactly one terminate"),
        ("{action: [", r"own.yml:\d: not valid YAML"),
    ],
)
def test_a_mistake_is_refused_at_load_with_its_file_and_line(step, problem):
    with pytest.raises(InvalidError, match=problem):
        check_runbooks(Bundle(runbooks={"own.yml": f"name: own\nsteps:\n  - action: terminate\n  - {step}\n"}))


@pytest.mark.parametrize(
    ("choice", "problem"),
    [
        ("{use: forensics}", 'did you mean "forensic"'),
        ("{use: forensic, rules: [wipe-hom]}", 'did you mean "wipe-home"'),
    ],
)
def test_a_choice_that_can_never_work_is_refused(choice, problem):
    with pytest.raises(InvalidError, match=problem):
        check_runbooks(Bundle(policy=f"runbooks: [{choice}]", rules={"a.yml": "title: A\nid: wipe-home\n"}))


def test_the_first_choice_that_matches_wins_and_an_operator_may_replace_the_default(tmp_path):
    (tmp_path / "runbooks").mkdir()
    (tmp_path / "runbooks" / "own.yml").write_text("{name: contain, description: Ours, steps: [{action: terminate}]}")
    policy = tmp_path / "policy.txt"
    policy.write_text("runbooks: [{rules: [manual], use: contain}, {environments: [prod-*], use: forensic}]")
    bundle = read_bundle(policy, [tmp_path])
    check_runbooks(bundle)
    choose = Runbooks.compile(bundle).choose
    assert choose("wipe", "prod-eu").name == "forensic"
    assert choose("manual", "prod-eu").description == choose("wipe", "dev").description == "Ours"
