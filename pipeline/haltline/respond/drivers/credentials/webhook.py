"""Credentials that your own orchestrator issues, behind the same HTTP API as its sandboxes."""

from haltline.model.sessions import Credential
from haltline.respond.drivers.orchestrators.webhook import WebhookDriver
from haltline.respond.targets import Call, Check, Json


class WebhookProvider(WebhookDriver[Credential]):
    collection = "credentials"
    proves = {"rotate": ("rotated", "revoked"), "revoke": ("revoked",)}

    def _judge(self, call: Call[Credential], seen: Json) -> Check:
        if call.receipt is None and seen["state"] == "rotated" == (call.pinned or {}).get("state"):
            return Check("pending", "the orchestrator said rotated at registration too", seen)
        return super()._judge(call, seen)
