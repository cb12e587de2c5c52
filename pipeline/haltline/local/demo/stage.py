"""All that the demo runs on, in one scratch folder: a system, an orchestrator, and a sink for uploads."""

import base64
import os
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import httpx
from pydantic import SecretStr

from haltline.local.logs import Report
from haltline.local.reference.orchestrator import Answer, Orchestrator
from haltline.local.reference.server import serving
from haltline.local.system import LocalSystem, local_system
from haltline.settings import Settings


class Sink:
    """Stands for every host outside the sandbox."""

    def __init__(self) -> None:
        self.received: Counter[str] = Counter()

    def answer(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
        self.received[headers.get("host", "")] += len(body)
        return HTTPStatus.OK, {}


@dataclass(frozen=True)
class Stage:
    data_dir: Path
    system: LocalSystem
    api: httpx.Client
    orchestrator: Orchestrator
    orchestrator_url: str
    sink: Sink
    sink_url: str
    haltline: Sequence[str]
    """The command that runs haltline."""


@contextmanager
def set_stage(port: int, haltline: Sequence[str], report: Report) -> Iterator[Stage]:
    """The user's own settings are left out, so that the demo cannot reach their cluster, sandboxes or Slack."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="haltline-demo-"))).resolve()
        secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        orchestrator, sink = Orchestrator(scratch, secret), Sink()
        orchestrator_url = stack.enter_context(serving(orchestrator.answer))
        sink_url = stack.enter_context(serving(sink.answer))

        settings = Settings.model_construct(data_dir=scratch / "data", port=port)  # reads no variable
        environ = {name: value for name, value in os.environ.items() if not name.upper().startswith("HALTLINE_")}
        environ |= {"HALTLINE_ORCHESTRATOR_URL": orchestrator_url, "HALTLINE_ORCHESTRATOR_SECRET": secret}
        if token := os.environ.get("HALTLINE_ADMIN_TOKEN"):
            environ["HALTLINE_ADMIN_TOKEN"], settings.admin_token = token, SecretStr(token)
        system = stack.enter_context(local_system(settings, haltline, report, environ))

        headers = {"Authorization": f"Bearer {system.admin_token}"}
        api = stack.enter_context(httpx.Client(base_url=system.url, headers=headers, timeout=30, trust_env=False))
        stack.enter_context(closing(orchestrator))
        yield Stage(settings.data_dir, system, api, orchestrator, orchestrator_url, sink, sink_url, haltline)
