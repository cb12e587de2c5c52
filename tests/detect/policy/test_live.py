"""What needs a running system: suggestions from its record, and baselines and gaps that pass through its log."""

from haltline.model.policy import parse_policy
from tests.detect.sigma.judging import command, connect
from tests.support.waiting import eventually


def test_suggest_reads_the_servers_record(common_system):
    agent = common_system.register(environment="trial", allowed_hosts=["listed.example.com"])
    agent.send(connect("listed.example.com"), connect("model.example.com"))
    agent.records("network", at_least=2)
    draft = parse_policy(common_system.cli("policy", "suggest", "--limit", 1).stdout)
    assert draft.environment("trial").allowed_hosts == ["model.example.com"]


def test_a_gap_is_recorded_once_with_nothing_more_arriving(common_system):
    agent = common_system.register()
    agent.send(*(command("ls", sensor="probe", sensor_seq=number) for number in (1, 2, 3, 900)))
    assert [record["missing"] for record in agent.records("gap", at_least=1)] == [896]
    assert [finding["action"] for finding in eventually(agent.findings)] == ["alert"]


def test_a_new_session_is_judged_by_the_baseline_in_its_log(common_system):
    fields = {"agent": "steady", "allowed_hosts": ["*.example.com"]}
    for _ in range(3):
        earlier = common_system.register(**fields)
        earlier.send(connect("usual.example.com"), {"type": "session.end"})
        earlier.records("session.end", at_least=1)

    def with_baseline():
        agent = common_system.register(**fields)
        agent.send({"type": "heartbeat"})
        agent.records("heartbeat", at_least=1)
        return agent if [each["sessions"] for each in agent.records("baseline")] == [3] else None

    agent = eventually(with_baseline, "a baseline of three sessions")
    agent.send(connect("usual.example.com"), connect("other.example.com", id="new"))
    assert [(each["rule_name"], each["event_id"]) for each in eventually(agent.findings)] == [
        ("new-destination", "new")
    ]
