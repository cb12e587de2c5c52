"""One request to the API. `http.client` and `socket` would take twice as long to load as Python takes to start."""

from __future__ import annotations

import _socket
import os

from haltline.sensor.hooks.files import read_json, write_file
from haltline.sensor.hooks.light import dumps, loads, suppress
from haltline.transport import advice, refuse_clear_text, server_of, trust_only

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONNECT_SECONDS = 2
_REPLY_SECONDS = 8
_MAX_REPLY_BYTES = 16 * 2**20
_PORTS = {"http": 80, "https": 443}


class UnreachableError(Exception):
    """The server gave no usable answer. The same request may work later."""


class RequestRefusedError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class ApiReply:
    def __init__(self, body: dict[str, Any], headers: dict[str, str]) -> None:
        self.body = body
        self.headers = headers
        """By name in lower case."""


def post(device: dict[str, Any], path: str, token: str, body: bytes | None, wait: float = 0) -> ApiReply:
    """`device` names the server, as `haltline.transport` describes. No proxy is used, and no redirect followed.

    Without a body, it is a GET.
    """
    url, method, body = device["url"], "GET" if body is None else "POST", body or b""
    scheme, _, rest = url.strip().partition("://")
    authority, slash, base = rest.partition("/")
    head = [
        f"{method} {(slash + base).rstrip('/')}{path} HTTP/1.1",
        f"Host: {authority if authority.isascii() else authority.encode('idna').decode()}",
        f"Authorization: Bearer {token}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        "Connection: close",
    ]
    try:
        if not all(line.isprintable() for line in head):
            raise ValueError("a control character in the address or the token")
        connection = _connect(server_of(device), scheme.lower(), authority)
        try:
            connection.settimeout(_REPLY_SECONDS + wait)
            connection.sendall("\r\n".join([*head, "", ""]).encode("ascii") + body)
            status, headers, content = _Reader(connection).response()
        finally:
            connection.close()
        answer = {} if status == 204 else loads(content)
    except (OSError, ValueError) as error:
        cause, cure = getattr(error, "strerror", None) or type(error).__name__, advice(error)
        raise UnreachableError(f"{url} cannot be reached ({cause}){f'; {cure}' if cure else ''}") from None
    if not isinstance(answer, dict) or status == 429 or status // 100 not in (2, 4):
        detail = answer.get("detail") if isinstance(answer, dict) else None
        raise UnreachableError(f"{url} answered {status}{f' ({detail})' if detail else ''}")
    if status >= 400:
        raise RequestRefusedError(status, str(answer.get("detail") or status))
    return ApiReply(answer, headers)


def _connect(server: dict[str, Any], scheme: str, authority: str) -> _socket.socket:
    if scheme not in _PORTS:
        raise OSError(0, "its address must start with http:// or https://")
    host, port = authority.rsplit(":", 1) if authority.rfind(":") > authority.rfind("]") else (authority, "")
    host, number = host.strip("[]"), int(port or _PORTS[scheme])
    if not 0 < number < 2**16:
        raise OSError(0, f"there is no port {number}")
    if scheme == "https":
        return _over_tls(server, host if host.isascii() else host.encode("idna").decode(), number)
    try:
        refuse_clear_text(server, host)
    except ValueError as error:
        raise _misconfigured(error) from None
    return _over_tcp(host, number)


def _misconfigured(error: ValueError) -> RequestRefusedError:
    """Not an outage, or a policy that allows calls during one would allow them for ever."""
    return RequestRefusedError(0, f"{error}. Then run `haltline hooks install` again")


def _over_tcp(host: str, port: int) -> _socket.socket:
    name, failure = host.encode() if host.isascii() else host, OSError()  # as text, it would load the IDNA codec
    for family, kind, protocol, _, address in _socket.getaddrinfo(name, port, 0, _socket.SOCK_STREAM):
        try:
            connection = _socket.socket(family, kind, protocol)
            connection.settimeout(_CONNECT_SECONDS)
            connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            connection.connect(address)
        except OSError as error:
            failure = error
        else:
            return connection
    raise failure


def _over_tls(server: dict[str, Any], host: str, port: int) -> _socket.socket:
    """With `_ssl`, because `ssl` alone takes as long to load as Python takes to start."""
    import _ssl

    context = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)  # which checks the chain and the name
    if "ca_file" in server:
        try:
            trust_only(context, server)
        except ValueError as error:
            raise _misconfigured(error) from None
        return _Secured(context, host, port)
    # The system's authorities take three starts of Python to read, so the one that vouched is kept until they change.
    file_variable, file, folder_variable, folder = _ssl.get_default_verify_paths()
    places = (os.environ.get(file_variable, file), os.environ.get(folder_variable, folder))
    version = [f"{place} {os.stat(place).st_ctime_ns}" for place in places if os.path.exists(place)]
    kept_file = os.path.expanduser("~/.local/state/haltline/authority.json")
    if (kept := read_json(kept_file)).get("version") == version:
        with suppress(_ssl.SSLError, KeyError, TypeError, ValueError):
            context.load_verify_locations(cadata=kept["root"])
            return _Secured(context, host, port)
    context = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()
    connection = _Secured(context, host, port)
    with suppress(OSError):
        root = connection.tls.get_verified_chain()[-1].public_bytes()
        write_file(kept_file, dumps({"version": version, "root": root}))
    return connection


class _Secured(_socket.socket):
    def __init__(self, context: Any, host: str, port: int) -> None:
        super().__init__(fileno=_over_tcp(host, port).detach())
        self.settimeout(_CONNECT_SECONDS)
        try:
            self.tls = context._wrap_socket(self, False, host)
            self.tls.do_handshake()
        except BaseException:
            self.close()
            raise

    def sendall(self, data: Any, _flags: int = 0, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.tls.write(rest) :]

    def recv(self, size: int, _flags: int = 0, /) -> bytes:
        import _ssl

        with suppress(_ssl.SSLEOFError):  # many servers close without a word, and JSON shows whether it is whole
            return bytes(self.tls.read(size))
        return b""


class _Reader:
    """Reads an HTTP/1.1 response, however a proxy frames it. Raises `OSError` or `ValueError`."""

    def __init__(self, connection: _socket.socket) -> None:
        self._connection = connection
        self._received = bytearray()
        self._at = 0

    def response(self) -> tuple[int, dict[str, str], bytes]:
        status, headers = int(self._line().removeprefix("HTTP/1.")[2:5]), {}
        while line := self._line():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        if 100 <= status < 200:
            return self.response()
        return status, headers, b"" if status == 204 else self._body(headers)

    def _body(self, headers: dict[str, str]) -> bytes:
        if headers.get("transfer-encoding", "").lower() == "chunked":
            chunks = []
            while size := int(self._line().partition(";")[0], 16):
                chunks.append(self._take(size))
                self._line()
            return b"".join(chunks)
        if "content-length" in headers:
            return self._take(int(headers["content-length"]))
        while self._receive():
            pass
        return bytes(self._received[self._at :])

    def _line(self) -> str:
        while (end := self._received.find(b"\n", self._at)) < 0:
            self._require_more()
        return self._take(end + 1 - self._at).decode("latin-1").rstrip("\r\n")

    def _take(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("a negative length")
        start, self._at = self._at, self._at + size
        while len(self._received) < self._at:
            self._require_more()
        return bytes(self._received[start : self._at])

    def _require_more(self) -> None:
        if not self._receive():
            raise OSError(0, "its answer was cut short")

    def _receive(self) -> bool:
        self._received += (data := self._connection.recv(2**16))
        if len(self._received) > _MAX_REPLY_BYTES:
            raise OSError(0, "its answer is too large")
        return bool(data)
