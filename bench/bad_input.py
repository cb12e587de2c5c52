"""What the worst inputs below the limits cost: `python -m bench.bad_input [WORD...]`, from the checkout.

Each case runs in a process of its own. CPU time is shown in milliseconds and as a ratio to the median real command,
measured in the same run. `--search N` instead stretches N random pieces of valid samples, and shows the costliest.
Commands are only ever text.
"""

import argparse
import multiprocessing
import random
import re
import resource
import statistics
import time
from typing import NamedTuple

import orjson
import psutil

from bench.workload import real_commands
from haltline.ingest.intake import admit
from haltline.ingest.reading import Reading, check_size
from haltline.model.errors import InvalidError
from tests.detect.rules.sessions import START_US, Played, run
from tests.fuzz import samples
from tests.fuzz.worst import CANARY, COMMANDS, WORST

CPU_SECONDS, MEMORY_BYTES = 20, 3 * 2**30


class Cost(NamedTuple):
    ingest: float
    """CPU seconds to read, check and redact."""
    core: float
    in_debt: float
    """In the core again, for a session that has already sent several costly commands."""
    peak_bytes: int = 0
    outcome: str = ""


def cost(name, record, indebted=None):
    """Of one record in the format of this name."""
    played = Played(canaries=[CANARY])
    data = record.encode() if isinstance(record, str) else orjson.dumps(record)
    entries, core, outcome, start = [], 0.0, "none", time.thread_time()
    for _, event in Reading([data], name):
        try:
            if isinstance(event, InvalidError):
                raise event
            if event["type"] == "session.start":
                continue
            check_size(event)
            entry = admit(event | {"session_id": "s"}, played.session, "sensor", START_US)
        except InvalidError:
            outcome = "refused"
            continue
        admitted = time.thread_time()
        played.findings += played.judge.observe(entry, played.rules).findings
        core += time.thread_time() - admitted
        entries.append(entry)
    end = time.thread_time()
    for entry in entries if indebted else ():
        indebted.judge.observe(entry, indebted.rules)
    outcome = played.action if played.findings else outcome
    return Cost(end - start - core, core, time.thread_time() - end, outcome=outcome)


def isolated(make, indebted):
    """`None` if it ran out of time or memory."""

    def child():
        name, record = make()
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        before = psutil.Process().memory_info().rss
        measured = cost(name, record, indebted)
        sending.send(measured._replace(peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before))

    receiving, sending = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return receiving.recv() if receiving.poll() else None


def stretched(chance, size):
    """A valid command or record with one short piece repeated, as a description and a way to make it."""
    name = chance.choice([*samples.LOGS, *["command"] * len(samples.LOGS) * 2])
    sample = chance.choice(samples.LOGS.get(name) or chance.choice((samples.COMMANDS,) * 5 + (samples.SECRETS,)))
    text = sample if isinstance(sample, str) else orjson.dumps(sample).decode()
    tokens = re.findall(r"\\.|\w+|.", text, re.DOTALL)
    start = chance.randrange(len(tokens))
    end = start + chance.choice((1, 1, 2, 2, 3, 4, 6))
    head, piece, tail = "".join(tokens[:start]), "".join(tokens[start:end]), "".join(tokens[end:])
    tail = tail if chance.random() < 0.7 or not isinstance(sample, str) else ""
    whole = head + piece * (size // len(piece)) + tail
    return (
        f"{name}: {head[-70:]!a} + {piece!a} * n + {tail[:30]!a}",
        lambda: ("haltline", run(whole)) if name == "command" else (name, whole),
    )


def show(title, measured, median):
    if measured is None:
        print(f"{'over ' + str(CPU_SECONDS) + ' s of CPU, or out of memory':>74}  {title}", flush=True)
        return
    pairs = zip(measured[:3], (*median, median[1]), strict=True)
    spent = "".join(f"{one * 1000:9.1f}{one / usual:8.0f}x" for one, usual in pairs)
    print(f"{spent}{measured.peak_bytes / 2**20:10.0f}{measured.outcome:>10}  {title}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="Only the cases whose names hold one of these.")
    parser.add_argument("--search", type=int, metavar="N")
    parser.add_argument("--size", type=int, default=60_000, help="Of each input of the search, in bytes.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    commands = random.Random(0).sample(sorted(set(real_commands())), 500)
    usual = [cost("haltline", run(command)) for command in commands]
    median = [statistics.median(each[stage] for each in usual) for stage in (0, 1)]
    print(f"The median real command: {median[0] * 1e6:.0f} µs in ingest, {median[1] * 1e6:.0f} µs in the rule core.")
    stages = "".join(f"{stage:>9}{'ratio':>9}" for stage in ("ingest", "core", "in debt"))
    print(f"{stages}{'peak MiB':>10}{'outcome':>10}", flush=True)
    indebted = Played(canaries=[CANARY]).play([run(COMMANDS["nested loops"]() + " # not a case, so not cached")] * 6)
    if options.search:
        chance = random.Random(options.seed)
        found = [
            (title, isolated(make, indebted))
            for title, make in (stretched(chance, options.size) for _ in range(options.search))
        ]
        for title, measured in sorted(found, key=lambda each: -sum(each[1][:2]) if each[1] else -1e9)[:30]:
            show(title, measured, median)
        return
    for title, make in WORST.items():
        if not options.words or any(word in title for word in options.words):
            show(title, isolated(make, indebted), median)


if __name__ == "__main__":
    main()
