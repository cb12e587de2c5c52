"""One request to the API."""

import http.client
import json
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_CONNECT_SECONDS = 2
_REPLY_SECONDS = 8


class UnreachableError(Exception):
    """The server gave no usable answer. The same request may work later."""


class RequestRefusedError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class ApiReply(NamedTuple):
    body: dict[str, Any]
    headers: http.client.HTTPMessage


def post(url: str, path: str, token: str, body: bytes, wait: float = 0) -> ApiReply:
    base = urlsplit(url)
    kind = http.client.HTTPSConnection if base.scheme == "https" else http.client.HTTPConnection
    connection = kind(base.netloc, timeout=_CONNECT_SECONDS)
    try:
        connection.connect()
        connection.sock.settimeout(_REPLY_SECONDS + wait)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        connection.request("POST", base.path.rstrip("/") + path, body, headers)
        response = connection.getresponse()
        answer = json.loads(response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnreachableError(
            f"{url} cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})"
        ) from None
    finally:
        connection.close()
    if not isinstance(answer, dict) or response.status == 429 or response.status // 100 not in (2, 4):
        raise UnreachableError(f"{url} answered {response.status}")
    if response.status >= 400:
        raise RequestRefusedError(response.status, str(answer.get("detail") or response.status))
    return ApiReply(answer, response.headers)
