"""haltline's roles as real processes on the shared broker."""

import itertools
import os
import secrets
import sys
from collections import defaultdict
from pathlib import Path

import httpx

from haltline.local.guarded_process import GuardedProcess
from haltline.local.ports import free_ports
from haltline.model.times import format_time, now_us
from tests.support.forking import Forked, run_haltline
from tests.support.waiting import eventually

ROLES = ("api", "engine", "responder", "recorder")
ADMIN = "hlt_admin-token-for-tests"

_CONSTANTS = {
    "recorder": {
        "haltline.runtime.priority._NICENESS": 0,  # or other tests would starve it, while its own test waits for it
        "haltline.runtime.priority._SLICE_NANOSECONDS": 0,  # the kernel's default, which switches far less often
    },
}
"""What a forked role does differently from one in production."""
_SELDOM = {
    "haltline.kafka.broker_monitor._ONE_BROKER_SECONDS": 30,
    "haltline.kafka.losses._CHECK_EVERY_SECONDS": 30,
    "haltline.kafka.cluster.HEARTBEAT_SECONDS": 1.5,
}
_SELDOM_BY_ROLE = {
    "engine": {
        "haltline.kafka.patches._FAUST_FETCH_MS": 500,
        "haltline.roles.engine.faust_app.HEARTBEAT_SECONDS": 1.5,
        "haltline.roles.engine.main._UPKEEP_SECONDS": 1.5,
    },
    "recorder": {"haltline.roles.recorder.main._SECURE_EVERY_SECONDS": 10},
}


def free_port():
    return free_ports(1)[0]


def clean_environment():
    """This process's environment, less anything that could point haltline at a real system."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HALTLINE_")}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Agent:
    """A registered session, used with its own token."""

    def __init__(self, system, reply):
        self.system, self.reply, self.id, self.token = system, reply, reply["id"], reply["token"]

    def send(self, *events):
        """Send events, and insist that all are accepted."""
        response = self.post("/v1/events", json=[{"session_id": self.id, **event} for event in events])
        assert (response.status_code, response.json()) == (200, {"accepted": len(events), "rejected": []})

    def gate(self, **event):
        response = self.post("/v1/gate", json={"session_id": self.id, "type": "command", **event})
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, **options):
        return self.system.http.post(path, headers=bearer(self.token) | options.pop("headers", {}), **options)

    def state(self):
        return self.system.get(f"/v1/sessions/{self.id}")["state"]

    def records(self, kind=None, at_least=0):
        def enough():
            found = self.system.items(f"/v1/sessions/{self.id}/events", **({"type": kind} if kind else {}))
            return [found] if len(found) >= at_least else None

        return eventually(enough, f"{at_least} records of {self.id}")[0]

    def findings(self):
        return self.system.items("/v1/findings", session_id=self.id)

    def incidents(self):
        return self.system.items("/v1/incidents", session_id=self.id)


class System:
    """`with System(broker, folder, policy="...", env={...}) as system:` is ready to use, with topics of its own."""

    program = "haltline_api"
    preloaded = ()
    """More modules for the fork servers to import."""

    def constants(self, role):
        return _CONSTANTS.get(role, {})

    def __init__(self, broker, folder, policy="", env=None, roles=ROLES, forks=True):
        """Forking the roles is quick, but a measurement needs them started as a user would start them."""
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.policy_file, self.rules_dir = self.folder / "policy.yml", self.folder / "rules"
        self.policy_file.write_text(policy)
        self.rules_dir.mkdir(exist_ok=True)
        self.port, self.prefix = free_port(), f"t{secrets.token_hex(4)}"
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            **clean_environment(),
            **broker.env,
            "HALTLINE_KAFKA_PREFIX": self.prefix,
            "HALTLINE_KAFKA_PARTITIONS": "2",
            "HALTLINE_DATA_DIR": str(self.folder / "data"),
            "HALTLINE_PORT": str(self.port),
            "HALTLINE_URL": self.url,
            "HALTLINE_ADMIN_TOKEN": ADMIN,
            "HALTLINE_TOKEN": ADMIN,
            **(env or {}),
        }
        self.http = httpx.Client(base_url=self.url, headers=bearer(ADMIN), timeout=60, trust_env=False)
        self.processes = {}
        self._roles, self._forks = roles, forks
        self._had_an_engine = False
        self._starts = defaultdict(list)
        self._ids = itertools.count(1)

    def __enter__(self):
        try:
            for role in self._roles:
                self.start(role)
            self.wait_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        self.http.close()

    def start(self, name, **env):
        """Start a role. A second process of one is named like `engine-2`."""
        files = ["--policy", str(self.policy_file), "--rules", str(self.rules_dir)]
        role = name.partition("-")[0]
        command = [self.program, "serve", role, *files]
        # Forks share a hash seed, and an engine that takes over must write the same records under another.
        forked = self._forks and not (role == "engine" and self._had_an_engine)
        self._had_an_engine |= role == "engine"
        self._starts[name].append(now_us())
        with open(self.folder / f"{name}.log", "ab") as log:
            options = {"env": {**self.env, "HALTLINE_INSTANCE": name, **env}, "stdout": log, "stderr": log}
            if forked:
                module = "haltline_api.http.server" if role == "api" else f"haltline.roles.{role}.main"
                imports = ["haltline_api.cli.commands.serve", module, *self.preloaded]
                self.processes[name] = Forked(command, imports, constants=self.constants(role), **options)
            else:
                self.processes[name] = GuardedProcess([sys.executable, "-m", *command], **options)

    def kill(self, name):
        """kill -9."""
        self.processes.pop(name).finish()

    def stop(self, name):
        self.processes.pop(name).stop(30)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def is_ready_now(self, role):
        """A stopped process stays in `/v1/status` for five seconds, and must not pass for its successor."""
        starts = self._starts[role["instance"]]
        return role["ready"] and (len(starts) < 2 or role.get("started", "") > format_time(starts[-1]))

    def wait_ready(self):
        """Wait until each running process reports that it is ready."""

        def ready():
            for name, process in self.processes.items():
                assert process.process.poll() is None, f"{name} exited:\n{self.log(name)}"
            try:
                status = self.http.get("/v1/status").json()
            except httpx.TransportError:
                return False
            working = {role["instance"] for role in status["roles"] if self.is_ready_now(role)}
            wanted = {name.partition("-")[0] for name in self.processes}
            return working >= self.processes.keys() and not wanted & set(status["not_ready"])

        eventually(ready, f"the system in {self.folder}", timeout=180)

    def register(self, **fields):
        defaults = {"id": f"s-{next(self._ids)}", "approved_by": "dana@example.com"}
        places = {"workspace": "/workspace/shop", "home": "/home/agent"}
        response = self.http.post("/v1/sessions", json=defaults | places | fields)
        assert response.status_code == 201, response.text
        return Agent(self, response.json())

    def token(self, role, **fields):
        response = self.http.post("/v1/tokens", json={"name": f"a {role}", "role": role, **fields})
        assert response.status_code == 201, response.text
        return response.json()["token"]

    def get(self, path, /, **params):
        """Waits out a 503, as a client should."""
        response = None

        def answered():
            nonlocal response
            response = self.http.get(path, params=params)
            return response.status_code != 503

        try:
            eventually(answered, f"an answer to {path}")
        except AssertionError as error:
            error.add_note(f"the last one was: {response.text}")
            raise
        assert response.status_code == 200, response.text
        return response.json()

    def items(self, path, /, **params):
        page = self.get(path, **({"limit": 10_000} | params))
        return page["items"] + (self.items(path, **(params | {"cursor": page["next"]})) if page["next"] else [])

    def cli(self, *arguments, env=None, **options):
        return run_haltline(*arguments, env=self.env | (env or {}), **options)


class SteadySystem(System):
    """For tests that are not about faults. It looks for them less often, which is most of an idle system's work."""

    def constants(self, role):
        return super().constants(role) | _SELDOM | _SELDOM_BY_ROLE.get(role, {})
