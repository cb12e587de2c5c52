"""A runbook's `webhook` step: a signed POST to any system, and optionally a GET that shows it took effect."""

import secrets
from contextlib import aclosing

import orjson

from haltline.respond.drivers.outbound import Endpoint, Reply, signature
from haltline.respond.runbooks.jobs import CallResult, DriverCall, Job
from haltline.respond.runbooks.response_state import ResponseState
from haltline.settings import FromEnvironment, SigningSecret
from haltline.urls import segment

_TIMEOUT_SECONDS = 4


class WebhookStepSettings(FromEnvironment):
    # Not the orchestrator's secret: a signature does not cover the URL, so a receiver could replay it there.
    runbook_secret: SigningSecret | None = None


class WebhookStep:
    def __init__(self) -> None:
        self._secret = WebhookStepSettings.load().runbook_secret

    async def call(self, state: ResponseState, command: DriverCall, job: Job) -> CallResult:
        incident, url, check = state.incident, job.instruction.url, job.instruction.check
        assert incident and url
        if command.kind == "request":
            about = incident.model_dump(include={"session_id", "tenant", "rule", "reason"})
            body = {"incident_id": incident.id, **about}
            reply = await self._send(state, "POST", url, job.key, orjson.dumps(body))
            reply.require_ok()
            return CallResult(command, "accepted", data={"status": reply.status})
        if check is None:
            if job.receipt is None:
                return CallResult(command, "pending")
            return CallResult(command, "unverifiable", "accepted; the step has no check", job.receipt)
        reply = await self._send(state, "GET", check.url, f"msg_{secrets.token_hex(12)}")
        if reply.status != 404 and reply.json().get(check.field) == check.equals:
            return CallResult(command, "done", f"{check.field} is {check.equals}", {check.field: check.equals})
        return CallResult(command, "pending", f"{check.field} is not {check.equals}")

    async def _send(self, state: ResponseState, method: str, url: str, key: str, body: bytes | None = None) -> Reply:
        assert state.incident
        url = url.replace("{session_id}", segment(state.session.id)).replace("{incident_id}", state.incident.id)
        headers = signature(self._secret, key, body or b"") if self._secret else {}
        async with aclosing(Endpoint("the webhook", url, timeout=_TIMEOUT_SECONDS)) as endpoint:
            return await endpoint.send(method, body=body, headers=headers | ({"Idempotency-Key": key} if body else {}))
