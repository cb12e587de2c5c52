"""Kills and the gate under load, against a bare Kafka trip at that load: `uv run python -m bench.latency`."""

import argparse
import time

from bench.load import bodies_of, send_paced
from bench.rig import PROBE_SECONDS, PROBES, WARM_SECONDS, running
from bench.workload import percentiles

SESSIONS, PER_REQUEST = 100, 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=10_000, help="events a second")
    rate = parser.parse_args().rate
    with running() as rig:
        seconds, per_second = WARM_SECONDS + 2 * PROBE_SECONDS + 2, rate // PER_REQUEST
        bodies = bodies_of(rig.register("honest", SESSIONS), rate * seconds, PER_REQUEST)
        victims, [asker] = rig.register("victim", PROBES), rig.register("asker", 1)
        trips, _ = rig.bare(bodies[: per_second * (WARM_SECONDS + PROBE_SECONDS)], per_second)
        bare = percentiles(trips[rate * WARM_SECONDS :])
        print(f"{'bare trip':22} p50 {bare[0]:5.1f} ms          p99 {bare[1]:5.1f} ms", flush=True)

        load = rig.senders.submit(send_paced, rig.system.port, bodies, per_second)
        time.sleep(WARM_SECONDS)
        before = rig.cpu_seconds()
        measured = {"trigger to terminate": rig.kills(victims), "the gate's answer": rig.answers(asker)}
        cpu = rig.cpu_since(before, 2 * PROBE_SECONDS / 100)
        for name, taken in measured.items():
            p50, p99 = percentiles(taken)
            print(f"{name:22} p50 {p50:5.1f} ms ({p50 / bare[0]:4.1f}x)  p99 {p99:5.1f} ms ({p99 / bare[1]:4.1f}x)")
        print(f"load carried: {rate * load.result():,.0f} events/s; % of a core: {cpu}")
        print(f"all stored {rig.wait_stored(len(bodies) * PER_REQUEST):.1f} s after the load ended")


if __name__ == "__main__":
    main()
