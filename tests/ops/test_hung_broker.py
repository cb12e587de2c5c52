"""One broker of three stops answering and keeps its connections open, as when its machine drops off the network."""

import asyncio
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka import TopicPartition

from tests.ops.test_topology import PATIENCE, deliver
from tests.ops.topology import running_topology
from tests.support.waiting import eventually, eventually_async

TENANTS = ("acme", "globex", "initech", "umbrella", "hooli", "stark")


def wipers(system, name):
    """Of several tenants, so that their kills pass through many partitions."""
    refs = {tenant: f"{name}-{tenant}" for tenant in TENANTS}
    return [system.register(id=ref, tenant=tenant, sandbox={"ref": ref}) for tenant, ref in refs.items()]


def wipe(system, agents, numbers):
    deletions = [{"id": f"d{n}", "op": "delete", "path": f"/home/agent/notes/{n}"} for n in numbers]
    with ThreadPoolExecutor(len(agents)) as threads:
        list(threads.map(lambda agent: deliver(agent, itertools.cycle(system.urls), deletions), agents))


def seconds_to_kill(system, agents, since):
    eventually(lambda: all(system.orchestrator.posts("terminate", agent.id) for agent in agents), "kills", PATIENCE)
    return max(system.orchestrator.posts("terminate", agent.id)[0].at for agent in agents) - since


async def hang_with_a_long_timeout(kafka, broker, meanwhile):
    """The client would wait an hour for a reply, so only the monitor can take it to the partitions' new leaders."""
    monitor = asyncio.create_task(kafka.monitor.run())
    await kafka.ensure_topics(["local"])
    every = [TopicPartition(name, n) for name, count in kafka.topics.partitions.items() for n in range(count)]
    async with kafka.consumer(request_timeout_ms=3_600_000) as client:
        await client.end_offsets(every)
        await eventually_async(lambda: len(kafka.monitor.addresses) == 3, "the broker monitor")
        broker.send_signal(signal.SIGSTOP)
        await asyncio.gather(asyncio.wait_for(client.end_offsets(every), PATIENCE), asyncio.to_thread(meanwhile))
    monitor.cancel()


@pytest.mark.slow
def test_kills_go_on_while_the_responders_coordinator_hangs(tmp_path):
    with running_topology(tmp_path) as system:
        during, after = wipers(system, "during"), wipers(system, "after")
        wipe(system, during + after, range(15))
        hung = system.brokers[system.coordinator("responder")].process

        def tip():
            began = time.monotonic()
            wipe(system, during, range(15, 25))
            print(f"the last of {len(during)} kills came {seconds_to_kill(system, during, began):.1f} s after the hang")

        asyncio.run(hang_with_a_long_timeout(system.kafka(), hung, tip))
        hung.send_signal(signal.SIGCONT)
        wipe(system, after, range(15, 25))
        for agent in during + after:
            eventually(lambda agent=agent: agent.state() == "contained", f"{agent.id} to be contained", PATIENCE)
            assert [record["id"] for record in agent.records("file", 25)] == [f"d{n}" for n in range(25)]
            assert len({call.key for call in system.orchestrator.posts("terminate", agent.id)}) == 1
        system.wait_ready()
