import asyncio
import json
import secrets
import time

from haltline.model.bundle import Bundle
from haltline.model.policy import Policy
from haltline.settings import Settings
from haltline.runtime.context import Node
from haltline.roles.responder.notifier import run_notifier
from tests.respond.notify.notices import page
from tests.support.waiting import eventually_async
from tests.respond.drivers.server import Recorder


async def publish_defaults(node):
    for key, value in node.config.announce(Bundle(), Policy(), by="a test"):
        await node.put("config", None, key, value)


async def test_a_new_output_skips_old_and_unreadable_notices(broker, monkeypatch):
    settings = Settings(**broker.settings, kafka_prefix=f"t{secrets.token_hex(4)}", kafka_partitions=1)
    with Recorder() as pager:
        monkeypatch.setenv("HALTLINE_PAGER_URL", pager.url)
        async with Node.open(settings, "responder", publish_defaults) as node:
            yesterday, old = int(time.time() - 86_400) * 1000, page("old").model_dump_json().encode()
            await node.producer.send_and_wait(node.topics.name("notices", "local"), old, timestamp_ms=yesterday)
            for value in (b"not JSON", page("new").model_dump_json().encode()):
                await node.put("notices", "local", "u", value)
            notifier = asyncio.create_task(run_notifier(node, lambda output, cause: None))
            await eventually_async(lambda: pager.requests or notifier.done())
            notifier.cancel()
            await asyncio.wait([notifier])
    assert [json.loads(body)["text"] for *_, body in pager.requests] == ["new"]
