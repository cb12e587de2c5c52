"""A session's record as a trace for the replay tests: the calls that it made, with nothing that names this machine."""

import getpass
import ipaddress
import lzma
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

SUFFIX = ".jsonl.xz"
HOME = "/home/dev"
WORKSPACE = f"{HOME}/projects/shop"

_FIELDS = frozenset({
    "type", "gated", "pid", "ppid", "process", "argv", "cwd", "op", "path", "new_path", "bytes", "directory",
    "overwrites", "append", "link_to", "query", "record_type", "answers", "server", "ip", "port", "protocol",
    "direction", "connection", "bytes_out", "bytes_in",
})  # fmt: skip
_ON_ANY_MACHINE = re.compile(r"/(?:(?:usr|etc|s?bin|lib\w*|dev|proc)(?:/|$)|(?:tmp/?)?$)")
_HOST = re.compile(r"(?:[a-z\d-]+\.)+(?:com|org|net|io|dev)(?![a-z\d])")
_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}|[\da-f]*:[\da-f]*:[\da-f:.]*")
_DIGEST = re.compile(r"[\da-f]{32,}")
_LOCAL_NETWORKS = [ipaddress.ip_network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")]


def save(path: Path, records: list[dict[str, Any]], folder: Path) -> None:
    """`folder` is the workload's scratch folder. A call that was held is written once, as if it had run at once."""
    calls = [
        {name: value for name, value in record.items() if name in _FIELDS}
        for record in records
        if record["origin"] == "sensor" and record["type"] in ("command", "file", "network", "dns")
        if record.get("outcome") != "pending"
    ]
    scrubber = _Scrubber(folder, {call["query"] for call in calls if "query" in call})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(b"".join(orjson.dumps(scrubber.scrub(call)) + b"\n" for call in calls)))


def load(path: Path) -> list[dict[str, Any]]:
    return [orjson.loads(line) for line in lzma.decompress(path.read_bytes()).splitlines()]


class _Scrubber:
    """Equal names stay equal and different ones different, so that the rules see the same session."""

    def __init__(self, folder: Path, hosts: set[str]) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._folders = {str(folder / "home"): HOME, str(folder): "/opt/agent", str(Path.home()): HOME}
        named = {part for value in os.environ.values() for part in value.split(os.pathsep) if part.startswith("/")}
        for part in sorted({*named, str(Path(__file__).parents[1])}):
            if not _ON_ANY_MACHINE.match(part) and not any(map(Path(part).is_relative_to, self._folders)):
                self._folders[part.rstrip("/")] = f"/opt/tools{len(self._folders)}"
        self._folder = re.compile(  # `-I/usr/x` and `../../tmp/x` count too
            rf"(?:(?<![\w.-])|(?<=-[A-Za-z])|(?<=\.\.))(?:{_any_of(set(self._folders))})(?![\w.-])"
        )
        self._host = re.compile(f"{_any_of(hosts)}|{_HOST.pattern}") if hosts else _HOST
        self._name = re.compile(rf"(?<![\w./-])(?:{_any_of({getpass.getuser(), socket.gethostname()})})(?![\w./-])")

    def scrub(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.scrub(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(self.scrub, value))
        if not isinstance(value, str):
            return value
        if _ADDRESS.fullmatch(value):
            return self._address(value)
        value = self._folder.sub(lambda match: self._folders[match[0]], value)
        value = self._host.sub(self._numbered("host{}.example.com"), value)
        return _DIGEST.sub(self._numbered("{:032x}"), self._name.sub("dev", value))

    def _address(self, text: str) -> str:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            return text
        if address.is_loopback or address.is_unspecified:
            return text
        local = any(address in network for network in _LOCAL_NETWORKS)
        return self._replace("10.0.0.{}" if local else "198.51.100.{}", text)

    def _numbered(self, template: str) -> Callable[[re.Match[str]], str]:
        return lambda match: self._replace(template, match[0])

    def _replace(self, template: str, text: str) -> str:
        numbers = self._numbers.setdefault(template, {})
        return template.format(numbers.setdefault(text, len(numbers) + 1))


def _any_of(texts: set[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
