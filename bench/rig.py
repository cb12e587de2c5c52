"""What the pipeline's benchmarks share: a whole system on this machine, its probes, and the bare baseline."""

import asyncio
import hashlib
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import orjson
import psutil
import uvloop
from aiokafka import TopicPartition

from bench.load import Client
from bench.workload import POLICY, paced
from haltline.kafka.cluster import Kafka
from haltline.local.broker import Broker
from haltline.settings import Settings
from tests.support.broker import RunningBroker
from tests.support.orchestrator import FakeOrchestrator
from tests.support.system import System
from tests.support.waiting import eventually

PARTITIONS, PROBES, PROBES_PER_SECOND, WARM_SECONDS = 4, 200, 10, 8
PROBE_SECONDS = PROBES // PROBES_PER_SECOND
_STORED = "SELECT count() FROM events WHERE type IN ('file', 'network', 'command')"


@contextmanager
def running():
    with (
        tempfile.TemporaryDirectory() as folder,
        RunningBroker(Broker(Path(folder) / "kafka")) as broker,
        FakeOrchestrator() as orchestrator,
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as senders,
    ):
        env = orchestrator.env | {"HALTLINE_KAFKA_PARTITIONS": str(PARTITIONS)}
        with System(broker, Path(folder) / "system", POLICY, env, forks=False) as system:
            yield Rig(broker, system, orchestrator, senders)


class Rig:
    def __init__(self, broker, system, orchestrator, senders):
        self.broker, self.system, self.orchestrator, self.senders = broker, system, orchestrator, senders

    def register(self, name, count):
        def one(each):
            return self.system.register(id=each, workspace="/testbed", sandbox={"ref": each})

        with ThreadPoolExecutor(8) as pool:
            agents = list(pool.map(one, (f"{name}-{number}" for number in range(count))))
        eventually(lambda: self.orchestrator.gets(agents[-1].id), "the last sandbox's look-up")
        return agents

    def kills(self, victims):
        """The seconds from sending each victim's trigger to the orchestrator's receipt of its `terminate`."""
        began = [each for each, _ in self._probe(victims, "rm -rf ~", "/v1/events")]

        def arrivals():
            arrived = {call.ref: call.at for call in self.orchestrator.posts("terminate")}
            return all(victim.id in arrived for victim in victims) and arrived

        arrived = eventually(arrivals, "every kill")
        return [arrived[victim.id] - sent for victim, sent in zip(victims, began, strict=True)]

    def answers(self, asker):
        """The seconds that the gate takes to allow a command."""
        return [ended - began for began, ended in self._probe([asker] * PROBES, "git status", "/v1/gate")]

    def bare(self, bodies, per_second=None):
        """Produce and consume the events with aiokafka alone, parsing and hashing each.

        Returns each trip's seconds, and the whole run's.
        """
        return uvloop.run(_bare(self.broker, [body.split(b"\n") for _, body in bodies], per_second))

    def wait_stored(self, events):
        """Return the seconds until ClickHouse has that many events."""
        began = time.monotonic()
        while self.system.http.post("/v1/query", json={"sql": _STORED}).json()["rows"][0][0] < events:
            time.sleep(0.5)
        return time.monotonic() - began

    def cpu_seconds(self):
        pids = {"broker": self.broker.pid} | {name: each.process.pid for name, each in self.system.processes.items()}
        return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}

    def cpu_since(self, before, per):
        """Each part's CPU seconds since `before`, divided by `per`."""
        return ", ".join(f"{name} {(after - before[name]) / per:.0f}" for name, after in self.cpu_seconds().items())

    def _probe(self, agents, command, path):
        async def send(client, agent):
            body = orjson.dumps({"session_id": agent.id, "type": "command", "command": command})
            began = time.monotonic()
            status, reply = await client.post(agent.token, body, path)
            assert status == 200 and b'"deny"' not in reply, reply
            return began, time.monotonic()

        async def run():
            client, turns = Client(self.system.port), paced(PROBES_PER_SECOND * 1.013, len(agents))  # out of step
            return await asyncio.gather(*[asyncio.create_task(send(client, agents[turn])) async for turn in turns])

        return uvloop.run(run())


async def _bare(broker, batches, per_second):
    kafka = Kafka(Settings(**broker.settings, kafka_prefix=f"bare{time.time_ns()}", kafka_partitions=PARTITIONS))
    await kafka.ensure_topics(["local"])
    topic, sent, trips = kafka.topics.name("events", "local"), [], []
    async with kafka.producer() as producer, kafka.consumer() as consumer:
        consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])

        async def produce():
            async for turn in paced(per_second or 1e9, len(batches)):
                for line in batches[turn]:
                    sent.append(time.monotonic())
                    await producer.send(topic, line, b"%d" % (len(sent) - 1), turn % PARTITIONS)

        producing, total = asyncio.create_task(produce()), sum(map(len, batches))
        while len(trips) < total:
            for record in itertools.chain.from_iterable((await consumer.getmany(timeout_ms=1000)).values()):
                orjson.loads(record.value)
                hashlib.sha256(record.value).digest()
                trips.append(time.monotonic() - sent[int(record.key)])
        await producing
    return trips, time.monotonic() - sent[0]
