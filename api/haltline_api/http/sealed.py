"""The API's side of `haltline.record.redaction.sealing`."""

from functools import cache

from fastapi import Request

from haltline.record.redaction.sealing import SEALING, public_key, unsealed
from haltline.runtime.context import Runtime
from haltline_api.http.large_bodies import read_off_loop
from haltline_api.http.services import Services


def sealing_key(services: Services) -> str:
    """The public key to which clients encrypt what they must keep on disk."""
    return _keys(services.runtime)[1]


async def unsealed_body(request: Request, services: Services) -> bytes:
    body, private_key = await request.body(), _keys(services.runtime)[0]
    return await read_off_loop(body, lambda: unsealed(body, private_key))


@cache
def _keys(runtime: Runtime) -> tuple[bytes, str]:
    private_key = runtime.settings.derive_key(SEALING)
    return private_key, public_key(private_key)
