"""`haltline up` as a user runs it."""

import hashlib
import os
import select
import sys
from contextlib import suppress

import httpx
import psutil

from haltline.local.guarded_process import GuardedProcess
from haltline.local.ports import free_ports
from tests.local.processes import alive
from tests.support.forking import run_haltline
from tests.support.waiting import PATIENCE, eventually

HALTLINE = [sys.executable, "-m", "haltline_api"]
SECRET = "whsec_bWFkZS11cC1zZWNyZXQtZm9yLXRlc3Rz"


def environment(**variables):
    mirrors = ("HALTLINE_MAVEN_URL", "HALTLINE_CONDA_CHANNEL")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("HALTLINE_") or name in mirrors}
    return kept | variables


def haltline(*arguments, **variables):
    return run_haltline(*arguments, env=environment(**variables), timeout=280)


def contents(folder):
    """All that a change to the folder would alter."""
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in (folder, *folder.rglob("*"))
    }


class Up:
    def __init__(self, data_dir, *arguments, port=None, terminal=False, **variables):
        self.data_dir, self.port = data_dir, port or free_ports(1)[0]
        self.url = f"http://127.0.0.1:{self.port}"
        self._output = data_dir.with_name(f"{data_dir.name}.out")
        command = [*HALTLINE, "up", "--data-dir", data_dir, "--port", str(self.port), *arguments]
        self._screen, sink = os.openpty() if terminal else (None, self._output)
        self._output.write_bytes(b"")
        with open(sink, "wb") as output:
            self._running = GuardedProcess(command, env=environment(**variables), stdout=output, stderr=output)
        self.process = self._running.process
        self.api = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.api.close()
        self._running.finish()
        print(self.output)
        if self._screen is not None:
            os.close(self._screen)

    @property
    def output(self):
        with self._output.open("ab") as kept, suppress(OSError):
            while self._screen is not None and select.select([self._screen], [], [], 0)[0]:
                if not kept.write(os.read(self._screen, 4096)):
                    break
        return self._output.read_text()

    def wait_ready(self):
        eventually(lambda: "Ctrl-C stops it" in self.output or self.process.poll() is not None, "haltline up", 240)
        assert self.process.poll() is None, self.output
        self.api.headers["Authorization"] = f"Bearer {(self.data_dir / 'admin-token').read_text().strip()}"

    def stop(self):
        """SIGTERM stops all that it started before it exits."""
        family = self.family()
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0
        assert not alive(family)
        assert not (self.data_dir / "url").exists()

    def items(self, path, **params):
        """A list, or nothing while the system cannot answer."""
        with suppress(httpx.HTTPError):
            return self.api.get(path, params={"limit": 10_000, **params}).raise_for_status().json()["items"]
        return []

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def part(self, word):
        """The running child that has `word` in its command line."""
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if word in child.cmdline():
                    return child
        return None
