"""The console's two cookies: one for a person who is signed in, and one for a browser that is signing in."""

import hmac
import itertools
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response

from haltline.runtime.context import Runtime
from haltline_api.console.sealing import Seal
from haltline_api.console.used_ids import UsedIds

_PIECE = 3800  # browsers drop a cookie past 4 KB, and an identity provider's token may be longer


@dataclass(frozen=True)
class Cookie:
    name: str
    seal: Seal
    secure: bool

    def read(self, request: Request) -> dict[str, Any] | None:
        return self.seal.open("".join(self._pieces(request)))

    def write(self, request: Request, response: Response, value: dict[str, Any] | None) -> None:
        sealed = self.seal.close(value) if value else ""
        pieces = [sealed[start : start + _PIECE] for start in range(0, len(sealed), _PIECE)]
        for number, (piece, _) in enumerate(itertools.zip_longest(pieces, self._pieces(request), fillvalue="")):
            seconds = self.seal.seconds if piece else 0
            # Lax, not Strict, or a link in an alert would always lead to the sign-in page.
            response.set_cookie(
                f"{self.name}-{number}", piece, seconds, secure=self.secure, httponly=True, samesite="lax"
            )

    def _pieces(self, request: Request) -> list[str]:
        pieces = (request.cookies.get(f"{self.name}-{number}", "") for number in itertools.count())
        return list(itertools.takewhile(bool, pieces))


class Cookies:
    def __init__(self, runtime: Runtime) -> None:
        settings = runtime.settings
        secure = settings.url.startswith("https:")
        # Cookies ignore ports, so two systems on one host would sign each other out under one name.
        prefix = f"{'__Host-' * secure}haltline-{settings.derive_key('console/name')[:4].hex()}"
        self.member = Cookie(f"{prefix}-member", Seal(settings, "member", 12 * 3600), secure)
        self.guest = Cookie(f"{prefix}-guest", Seal(settings, "guest", 3600), secure)
        self.used = UsedIds(runtime)
        self._csrf_key = settings.derive_key("console/csrf")

    @classmethod
    def of(cls, request: Request) -> "Cookies":
        state = request.app.state
        if not hasattr(state, "cookies"):
            state.cookies = cls(state.services.runtime)
        cookies: Cookies = state.cookies
        return cookies

    def csrf(self, cookie: dict[str, Any]) -> str:
        """What every form must send back. It belongs to one cookie, and tells nothing of it."""
        return hmac.digest(self._csrf_key, cookie["id"].encode(), "sha256").hex()
