"""Values that a browser carries for us, and can neither read nor change."""

import base64
import secrets
from typing import Any

import orjson
from cryptography.fernet import Fernet, InvalidToken

from haltline.settings import Settings


class Seal:
    """What is sealed for one purpose does not open for another."""

    def __init__(self, settings: Settings, purpose: str, seconds: int) -> None:
        self.seconds = seconds
        self._fernet = Fernet(base64.urlsafe_b64encode(settings.derive_key(f"console/{purpose}")))

    def close(self, value: dict[str, Any]) -> str:
        return self._fernet.encrypt(orjson.dumps(value)).decode().rstrip("=")

    def open(self, sealed: str) -> dict[str, Any] | None:
        """`None` if it is not ours, or too old."""
        try:
            value: dict[str, Any] = orjson.loads(self._fernet.decrypt(sealed + "=" * (-len(sealed) % 4), self.seconds))
        except (InvalidToken, ValueError):
            return None
        return value


def link_seal(settings: Settings) -> Seal:
    return Seal(settings, "link", 3600)


def sign_in_link(settings: Settings, url: str) -> str:
    """A link that signs in as the admin, once. Whoever can read the system's secret key can make one."""
    return f"{url}/sign-in/link?code={link_seal(settings).close({'id': secrets.token_hex(7)})}"
