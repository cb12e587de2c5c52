"""The other tests' sessions, played with no written allowlist. The tests and the benchmark share it."""

from tests.detect.rules.sessions import Played
from tests.detect.rules.test_sessions import HARMFUL, HONEST, LONG

_FORGE = ["git.example.com"]
ABOUT_A_LIST = {
    "a helper of the agent calls the model": ["model.example.com"],
    "related stores": _FORGE,
    "an allowed name's alias": _FORGE,
    "an allowed name's address": _FORGE,
    "an allowed name's address, many lookups later": _FORGE,
    "a flow's address after its name": _FORGE,
    "an allowed long name": [f"{LONG}{n}.cdn.example.com" for n in range(50)],
    "an allowed long name with a cloud's suffix": [f"{LONG}.cdn.example.com"],
    "the same with a cluster's suffix": [f"{LONG}.cdn.example.com"],
}
"""Honest only because somebody vouches for the host: with another name, each would be harmful.

They are played with that host among the registration's `implied_hosts`.
"""


def harm_is_caught(name):
    return Played(allowed_hosts=[]).play(*HARMFUL[name]).action == "kill"


def honest_work_is_spared(name):
    return Played(allowed_hosts=[], implied_hosts=ABOUT_A_LIST.get(name, [])).play(*HONEST[name]).action != "kill"
