"""The CPU that intake and the rule core spend on an event of the usual load: `python -m bench.per_event`.

One process with no broker. Sessions take turns with 50 events, as their requests do. The least of each figure is kept.
"""

import argparse
import gc
import itertools
import time
from collections import Counter

import orjson

from bench.session_memory import BUNDLE, REDACTOR, session
from bench.workload import events, real_commands
from haltline.detect.core import Judge, Ruleset
from haltline.ingest.intake import admit
from haltline.model.log import Entry

SESSIONS, LENGTH, REQUEST = 20, 3000, 50


def spend(rules, commands):
    """Microseconds by step and type of event, and for one snapshot."""
    sessions = [session() for _ in range(SESSIONS)]
    senders = [(each, Judge(each), events(f"s{n}", commands)) for n, each in enumerate(sessions)]
    spent, counts, clock = Counter(), Counter(), time.perf_counter
    for turn, (each, judge, lines) in itertools.product(range(LENGTH // REQUEST), senders):
        sent = []
        for raw in [orjson.loads(line) for line in itertools.islice(lines, REQUEST)]:
            began = clock()
            entry = admit(raw, each, "session", each.started + turn, redactor=REDACTOR)
            spent["intake", raw["type"]] += clock() - began
            sent.append(entry.encode())
        for entry in map(Entry.decode, sent):
            began = clock()
            judge.observe(entry, rules)
            spent["judge", entry.event["type"]] += clock() - began
            counts[entry.event["type"]] += 1
    figures = {f"{step}, {kind}": seconds / counts[kind] for (step, kind), seconds in sorted(spent.items())}
    for step in ("intake", "judge"):
        figures[f"{step}, the mix"] = sum(spent[step, kind] for kind in counts) / counts.total()
    began = clock()
    for _, judge, _ in senders:
        judge.dump()
    figures[f"dump after {LENGTH:,} events"] = (clock() - began) / SESSIONS
    return {name: seconds * 1e6 for name, seconds in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    rules, commands = Ruleset.compile(BUNDLE), real_commands()
    gc.freeze()
    rounds = [spend(rules, commands) for _ in range(parser.parse_args().rounds)]
    for name in rounds[0]:
        print(f"{name:26}{min(each[name] for each in rounds):8.1f} µs")


if __name__ == "__main__":
    main()
