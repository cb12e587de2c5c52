"""Your own orchestrator, behind the small HTTP API that docs/guides/orchestrator.md describes."""

import secrets
from typing import ClassVar

import orjson
from pydantic import Field

from haltline.model.errors import InvalidError
from haltline.model.sessions import Sandbox, Session
from haltline.respond.drivers.outbound import Endpoint, Reply, signature
from haltline.respond.targets import Call, Check, Driver, Json, Target, TryLaterError, UnsupportedError, check_options
from haltline.settings import FromEnvironment, Settings, SigningSecret
from haltline.urls import HttpUrl, segment

_LONGEST = 512


class WebhookSettings(FromEnvironment):
    orchestrator_url: HttpUrl | None = None
    orchestrator_secret: SigningSecret | None = None
    orchestrator_timeout: float = Field(default=4, gt=0)
    """Short enough that an orchestrator that hangs is asked five times in the first 30 seconds."""


class WebhookDriver(Driver[Target]):
    """What sandboxes and credentials share: a POST for each verb, and a GET that shows the state."""

    acts_once_for_a_key = True
    collection: ClassVar[str]
    proves: ClassVar[dict[str, tuple[str, ...]]]
    """The states that show each verb to be done."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        own = WebhookSettings.load()
        if not own.orchestrator_url:
            raise InvalidError("HALTLINE_ORCHESTRATOR_URL is not set")
        self._secret = own.orchestrator_secret
        self._api = Endpoint("the orchestrator", own.orchestrator_url, timeout=own.orchestrator_timeout)

    @classmethod
    def validate(cls, target: Target) -> None:
        check_options(target)

    async def look_up(self, target: Target, session: Session) -> Json | None:
        return await self._state(target)

    async def request(self, call: Call[Target]) -> Json:
        body = {"session_id": call.session.id, "incident_id": call.incident_id, "reason": call.reason}
        if instance := (call.pinned or {}).get("instance"):
            if (await self.check(call)).outcome in ("gone", "replaced"):
                return {}
            body["instance"] = instance  # so that the orchestrator can close the gap between that GET and this POST
        reply = await self._send("POST", f"{self._path(call.target)}/{call.verb}", call.key, orjson.dumps(body))
        if reply.status == 501:
            raise UnsupportedError(f"the orchestrator does not support {call.verb}")
        if reply.status in (404, 409, 410):  # perhaps because there is nothing left to do
            if (await self.check(call)).outcome != "pending":
                return {}
            if reply.status == 409:
                raise TryLaterError(str(reply.error()))
        reply.require_ok()
        return {"status": reply.status}

    async def check(self, call: Call[Target]) -> Check:
        seen = await self._state(call.target, call.key)
        if seen is None:
            if call.pinned is None:
                return Check("pending", "the orchestrator has never known it, so its 404 proves nothing")
            return Check("gone", "the orchestrator knew it at registration, and no longer does", {"status": 404})
        was, now = (call.pinned or {}).get("instance"), seen.get("instance")
        if was and now and was != now:
            return Check("replaced", f"instance {was} had gone; the name now belongs to {now}", seen)
        return self._judge(call, seen)

    async def close(self) -> None:
        await self._api.aclose()

    def _judge(self, call: Call[Target], seen: Json) -> Check:
        done = seen["state"] in self.proves[call.verb]
        return Check("done" if done else "pending", f"the orchestrator says {seen['state']}", seen)

    async def _state(self, target: Target, key: str = "") -> Json | None:
        reply = await self._send("GET", self._path(target), f"msg_{secrets.token_hex(12)}")
        if reply.status in (404, 410):
            return None
        said = reply.json()
        if not isinstance(said.get("state"), str):
            raise TryLaterError('the orchestrator answered without a "state"')
        # Only these fields, because the rest would enter the record, and may be a rotated credential's new value.
        # And only so much of them, because a state that is too large to store is never acted on.
        seen: Json = {name: str(said[name])[:_LONGEST] for name in ("state", "instance") if said.get(name) is not None}
        if "isolated" in said:
            seen["isolated"] = said["isolated"] is True
        if isinstance(said.get("snapshots"), list):
            seen["snapshots"] = [key] if key in said["snapshots"] else []
        return seen

    async def _send(self, method: str, path: str, message_id: str, body: bytes | None = None) -> Reply:
        headers = signature(self._secret, message_id, body or b"") if self._secret else {}
        if body:
            headers["Idempotency-Key"] = message_id
        return await self._api.send(method, path, body, headers=headers)

    def _path(self, target: Target) -> str:
        return f"/v1/{self.collection}/{segment(target.ref)}"


class WebhookOrchestrator(WebhookDriver[Sandbox]):
    collection = "sandboxes"
    proves = {"terminate": ("terminated",), "freeze": ("frozen",), "resume": ("running",)}

    async def request(self, call: Call[Sandbox]) -> Json:
        if call.verb == "isolate" and "isolated" not in (call.pinned or await self._state(call.target) or {}):
            raise UnsupportedError("the orchestrator does not offer network isolation")
        return await super().request(call)

    def _judge(self, call: Call[Sandbox], seen: Json) -> Check:
        snapshots = seen.get("snapshots")
        if call.verb == "snapshot" and isinstance(snapshots, list) and call.key in snapshots:
            return Check("done", "the orchestrator lists the snapshot", seen)
        if call.verb == "snapshot" and call.receipt and not isinstance(snapshots, list):
            return Check("unverifiable", "accepted; the orchestrator does not list its snapshots", seen)
        if call.verb != "terminate" and seen["state"] == "terminated":
            return Check("gone", "the orchestrator says terminated", seen)
        if call.verb == "snapshot":
            return Check("pending", "the orchestrator does not list the snapshot", seen)
        if call.verb == "isolate" and seen.get("isolated") is True:
            return Check("done", "the orchestrator says isolated", seen)
        if call.verb == "isolate" or (call.verb == "resume" and seen.get("isolated") is True):
            return Check("pending", "the orchestrator has not changed its network yet", seen)
        return super()._judge(call, seen)
