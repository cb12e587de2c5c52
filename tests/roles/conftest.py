import secrets

import pytest

from haltline.ingest.intake import opening
from haltline.roles.engine.rulesets import Rulesets
from haltline.runtime.context import Runtime
from haltline.settings import Settings
from tests.roles.partitions import Bench


@pytest.fixture
async def bench(broker, tmp_path):
    (tmp_path / "rules").mkdir()
    prefix = f"p{secrets.token_hex(4)}"
    settings = Settings(
        **broker.settings, kafka_prefix=prefix, kafka_partitions=1, data_dir=tmp_path, rules=[tmp_path / "rules"]
    )
    rulesets = []

    async def prepare(runtime):
        rulesets.append(Rulesets(runtime))
        await rulesets[0].reload()

    async with Runtime.open(settings, "engine", prepare) as runtime:
        bench = Bench(runtime, rulesets[0])
        await bench.write(opening(bench.session, runtime.redactor))
        yield bench
