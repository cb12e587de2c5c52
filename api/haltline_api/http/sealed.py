"""The API's side of `haltline.record.redaction.sealing`."""

from functools import cache

from fastapi import Request

from haltline.record.redaction.sealing import SEALING, public_key, unsealed
from haltline.runtime.context import Node
from haltline_api.http.services import Hub
from haltline_api.http.pacing import aside


def sealing_key(hub: Hub) -> str:
    """The public key to which clients encrypt what they must keep on disk."""
    return _keys(hub.node)[1]


async def unsealed_body(request: Request, hub: Hub) -> bytes:
    body, private_key = await request.body(), _keys(hub.node)[0]
    return await aside(body, lambda: unsealed(body, private_key))


@cache
def _keys(node: Node) -> tuple[bytes, str]:
    private_key = node.settings.derive_key(SEALING)
    return private_key, public_key(private_key)
