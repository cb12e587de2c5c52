"""What the supervisor and each role load. A library that one never uses is memory that it holds for good."""

import subprocess
import sys

import pytest

ROLE = "import haltline_api.cli.commands.serve as serve; serve._load_structlog_without_rich(); import "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import haltline_api.cli.commands.up", "sigma yaml cryptography clickhouse_connect structlog rich"),
        (ROLE + "haltline_api.http.server", "aiohttp faust chdb pyparsing rich"),
        (ROLE + "haltline.roles.engine.main", "cryptography fastapi clickhouse_connect pyparsing rich"),
        (ROLE + "haltline.roles.responder.main", "slack_sdk sigma faust clickhouse_connect rich"),
        (ROLE + "haltline.roles.recorder.main", "aiohttp slack_sdk sigma faust fastapi rich"),
    ],
    ids=["up", "api", "engine", "responder", "recorder"],
)
def test_a_process_loads_nothing_that_it_does_not_use(code, unwanted):
    probe = f"import sys; sys.modules['httpx._main'] = None; {code}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    assert "haltline" in loaded
    assert set(loaded) & set(unwanted.split()) == set()
