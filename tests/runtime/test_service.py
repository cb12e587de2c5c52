import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, contextlib
from haltline.runtime.service import run_to_the_end

async def deaf():
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

async def role():
    global task
    task = asyncio.create_task(deaf())
    await asyncio.sleep(0)
    {ending}

print(run_to_the_end(role(), timeout=0.1))
"""


@pytest.mark.parametrize(("ending", "status", "said"), [("return True", 0, "True"), ("raise KeyError", 1, "KeyError")])
def test_a_role_ends_although_a_task_ignores_being_cancelled(ending, status, said):
    command = [sys.executable, "-c", SCRIPT.format(ending=ending)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == status and said in result.stdout + result.stderr
