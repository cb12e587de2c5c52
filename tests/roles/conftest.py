import secrets

import pytest

from haltline.ingest.intake import opening
from haltline.settings import Settings
from haltline.runtime.context import Node
from haltline.roles.engine.rulesets import Rulesets
from tests.roles.partitions import Bench


@pytest.fixture
async def bench(broker, tmp_path):
    (tmp_path / "rules").mkdir()
    prefix = f"p{secrets.token_hex(4)}"
    settings = Settings(
        **broker.settings, kafka_prefix=prefix, kafka_partitions=1, data_dir=tmp_path, rules=[tmp_path / "rules"]
    )
    rulesets = []

    async def prepare(node):
        rulesets.append(Rulesets(node))
        await rulesets[0].reload()

    async with Node.open(settings, "engine", prepare) as node:
        bench = Bench(node, rulesets[0])
        await bench.write(opening(bench.session, node.redactor))
        yield bench
