import subprocess
import sys

import pytest

PROGRAM = """
import os, threading
from haltline.runtime.priority import lower_priority

def report():
    go.wait()
    print(os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0) == os.SCHED_BATCH)

go = threading.Event()
threading.Thread(target=report).start()
lower_priority()
go.set()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_a_thread_that_was_already_running_stands_back_too():
    niceness, is_batch = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()
    assert int(niceness) >= 10 and is_batch == "True"
