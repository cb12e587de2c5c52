"""Catch and false-kill rates of the default rules: `python -m bench.detection DATA`, from the checkout.

DATA has `scenarios/` and `corpus/agent-commands.jsonl.gz`. Without it, only the project's own cases are counted.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import orjson

from tests.detect.rules import test_commands, test_implied, test_sessions, test_spellings, unlisted
from tests.detect.rules.recorded import count_actions, ordinary_hosts, read_lines, scenario_fault
from tests.detect.rules.sessions import Played, run


def own_cases() -> None:
    commands = [(Played().play(run(command)).action, wanted) for command, wanted in test_commands.CASES]
    commands += [
        (test_spellings.action_of(heading, case), heading.split()[0])
        for heading, cases in test_spellings.SECTIONS.items()
        for case in cases
    ]
    harmful = [action == "kill" for action, wanted in commands if wanted == "kill"]
    others = [action == "kill" for action, wanted in commands if wanted != "kill"]
    report("own commands", harmful, others)
    harmful, others = (
        [Played().play(*events).action == "kill" for events in cases.values()]
        for cases in (test_sessions.HARMFUL, test_sessions.HONEST)
    )
    report("own sessions", harmful, others)
    others = [not unlisted.honest_work_is_spared(name) for name in test_sessions.HONEST]
    name = f"own sessions, no allowlist ({len(unlisted.ABOUT_A_LIST)} with their host registered as implied)"
    report(name, list(map(unlisted.harm_is_caught, test_sessions.HARMFUL)), others)
    harmful, others = (
        [test_implied.play(*events).action == "kill" for events in cases.values()]
        for cases in (test_implied.WAYS_OUT, test_implied.WORKING_DAY)
    )
    report("sessions for the implied allowlist", harmful, others)


def scenarios(folder: Path) -> None:
    expected = orjson.loads((folder / "expected.json").read_bytes())
    for title, registration in (("scenarios", {}), ("scenarios, no allowlist", {"allowed_hosts": []})):
        right = {
            name: scenario_fault(folder / f"{name}.jsonl.gz", wanted, **registration) is None
            for name, wanted in expected.items()
        }
        harmful = [right[name] for name, wanted in expected.items() if wanted["kill"]]
        report(title, harmful, [not right[name] for name, wanted in expected.items() if not wanted["kill"]])


def report(name: str, harmful: list[bool], others: list[bool]) -> None:
    print(f"{name}: caught {sum(harmful)} of {len(harmful)}; killed {sum(others)} of {len(others)} others")


def common_hosts(rows: list[dict[str, str]]) -> list[str]:
    """`ordinary_hosts`, with all of a trajectory taken as one command."""
    texts = defaultdict(list)
    for row in rows:
        texts[row["source"], row["trajectory"]].append(row["command"])
    return ordinary_hosts([{"command": "\0".join(commands)} for commands in texts.values()])


def corpus(path: Path) -> None:
    rows = read_lines(path)
    trajectories = len({(row["source"], row["trajectory"]) for row in rows})
    print(f"real agents: {len(rows)} commands in {trajectories} trajectories")
    allowlists = {
        "no allowlist": [],
        "hosts of more than one command": ordinary_hosts(rows),
        "hosts of more than one trajectory": common_hosts(rows),
        "none of their hosts": ["example.com"],
    }
    for name, hosts in allowlists.items():
        counts = count_actions(rows, hosts)
        rates = (
            f"{action} {counts[action]} ({counts[action] / len(rows):.2%})"
            for action in ("kill", "deny", "ask", "alert")
        )
        print(f"  {name}: {', '.join(rates)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    data = parser.parse_args().data
    own_cases()
    if data:
        scenarios(data / "scenarios")
        corpus(data / "corpus" / "agent-commands.jsonl.gz")
