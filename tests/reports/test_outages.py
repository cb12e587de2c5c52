from haltline.model.times import SECOND, parse_time
from haltline.reports.outages import summarise
from haltline.state.uptime import Outage


def outage(part, since, until):
    return Outage(part, since * SECOND, until * SECOND)


def listed(view):
    return [
        (each["part"], parse_time(each["from"]) % (1000 * SECOND) // SECOND, each["seconds"], each["ongoing"])
        for each in view["intervals"]
    ]


def test_what_two_apis_recorded_counts_once_and_only_within_the_period():
    at = 1_800_000_000
    recorded = [
        outage("engine", at + 100, at + 160),
        outage("engine", at + 101, at + 162),
        outage("kafka", at + 10, at + 70),
        outage("engine", at + 300, at + 310),
        outage("api", at, at + 20),
    ]
    view = summarise(recorded, [outage("responder", at + 390, at + 500)], (at + 50) * SECOND, (at + 400) * SECOND)
    assert listed(view) == [
        ("kafka", 50, 20, False),
        ("engine", 100, 62, False),
        ("engine", 300, 10, False),
        ("responder", 390, 10, True),
    ]
    assert view["seconds"] == {"api": 0, "kafka": 20, "engine": 72, "responder": 10}
    assert "The engine was away or unheard 2 times, for 72 s in all" in view["summary"][1]
