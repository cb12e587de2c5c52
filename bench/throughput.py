"""Events a second from HTTP to ClickHouse, against bare aiokafka: `uv run python -m bench.throughput`."""

import argparse
import time

from bench.load import bodies_of, send_flat_out
from bench.rig import running

SESSIONS, PER_REQUEST = 100, 500


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000)
    total = parser.parse_args().events // PER_REQUEST * PER_REQUEST
    with running() as rig:
        bodies = bodies_of(rig.register("bulk", SESSIONS), total, PER_REQUEST)
        rig.bare(bodies[:100])  # warms the broker for both
        bare = total / rig.bare(bodies)[1]
        before, began = rig.cpu_seconds(), time.monotonic()
        send_flat_out(rig.system.port, bodies)
        rig.wait_stored(total)
        rate = total / (time.monotonic() - began)
        print(f"bare {bare:,.0f} events/s; HTTP to ClickHouse {rate:,.0f} events/s ({rate / bare:.2f}x)")
        print(f"µs of CPU an event: {rig.cpu_since(before, total / 1e6)}")


if __name__ == "__main__":
    main()
