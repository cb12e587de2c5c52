"""The Open Cybersecurity Schema Framework's process, file, network, HTTP and DNS activity."""

import posixpath
from typing import Any

from haltline.ingest.formats.arguments import runs_script
from haltline.ingest.formats.base import Format, count, dig, known
from haltline.ingest.formats.endpoints import address, destination
from haltline.model.events import Event

_FILE_OPS = {1: "create", 2: "read", 3: "write", 4: "delete", 5: "rename", 14: "read"}
_METHODS = {1: "CONNECT", 2: "DELETE", 3: "GET", 4: "HEAD", 5: "OPTIONS", 6: "POST", 7: "PUT", 8: "TRACE", 9: "PATCH"}
_LAUNCH, _FAIL, _REFUSE, _LISTEN = 1, 4, 5, 7
_DENIED, _BLOCKED, _FAILED, _INBOUND = 2, 2, 2, 1

Record = dict[str, Any]


class Ocsf(Format):
    name = "ocsf"

    @classmethod
    def recognises(cls, record: Any) -> bool:
        return isinstance(record, dict) and "class_uid" in record

    def convert(self, record: Any) -> list[Event]:
        if not self.recognises(record):
            raise self.foreign()
        kind = count(record["class_uid"]) or 0
        activity = count(record.get("activity_id")) or (count(record.get("type_uid")) or 0) % 100
        reader = _READERS.get(kind % 100_000)  # an extension's classes add a multiple of 100,000
        if not reader or not (event := reader(record, activity)):
            return []
        actor = dig(record, "actor", "process")
        process = record.get("process") if event["type"] == "command" else actor
        parent = dig(process, "parent_process") or (actor if process is not actor else None)
        user = dig(process, "user") or dig(record, "actor", "user")
        holders = (record, process, actor, record.get("device"), record.get("src_endpoint"))
        common = known(
            time=record.get("time") or record.get("time_dt"),
            outcome="blocked" if _never_happened(record, event) else None,
            pid=count(dig(process, "pid")),
            ppid=count(dig(parent, "pid")),
            process=_path(dig(process, "file")) or dig(process, "path") or dig(process, "name"),
            user=dig(user, "name"),
            uid=dig(user, "uid"),
            container=next(filter(None, (dig(holder, "container", "uid") for holder in holders)), None),
            src_ip=address(dig(record, "src_endpoint", "ip")),
            src_port=count(dig(record, "src_endpoint", "port")),
            node=dig(record, "device", "hostname") or dig(record, "device", "uid"),
        )
        return [event | common]


def _never_happened(record: Record, event: Event) -> bool:
    """A request that failed was still sent, so only a file's or a launch's failure counts."""
    return (
        count(record.get("action_id")) == _DENIED
        or count(record.get("disposition_id")) == _BLOCKED
        or record.get("action") == "Denied"
        or record.get("disposition") == "Blocked"
        or (event["type"] in ("file", "command") and count(record.get("status_id")) == _FAILED)
    )


def _path(file: Any) -> str | None:
    folder, name = dig(file, "parent_folder"), dig(file, "name")
    path: str | None = dig(file, "path") or (posixpath.join(folder, name) if folder and name else name)
    return path


def _process(record: Record, activity: int) -> Event:
    process = record.get("process")
    line, program = dig(process, "cmd_line"), _path(dig(process, "file")) or dig(process, "name")
    if activity != _LAUNCH or not (line or program):
        return {}
    event = known(type="command", cwd=dig(process, "working_directory"))
    if not line:
        return event | {"argv": [program]}
    script = runs_script(line)
    if script and not script[1].startswith(("'", '"')):  # the producer joined the arguments without quoting them
        return event | {"argv": [*script[0], script[1]]}
    return event | {"command": line}


def _file(record: Record, activity: int) -> Event:
    path = _path(record.get("file"))
    if activity not in _FILE_OPS or not path:
        return {}
    op = _FILE_OPS[activity]
    return known(type="file", op=op, path=path, new_path=_path(record.get("file_result")) if op == "rename" else None)


def _peer(record: Record) -> Event:
    peer = record.get("dst_endpoint")
    return known(
        host=dig(peer, "hostname") or dig(peer, "domain"),
        ip=address(dig(peer, "ip")),
        port=count(dig(peer, "port")),
        protocol=dig(record, "connection_info", "protocol_name"),
        bytes_out=count(dig(record, "traffic", "bytes_out")),
        bytes_in=count(dig(record, "traffic", "bytes_in")),
    )


def _network(record: Record, activity: int) -> Event:
    event = {"type": "network", **_peer(record)}
    if activity == _LISTEN:
        return event | {"direction": "listen"}
    if count(dig(record, "connection_info", "direction_id")) == _INBOUND or not ("host" in event or "ip" in event):
        return {}
    return event | {"outcome": "blocked"} if activity in (_FAIL, _REFUSE) else event


def _http(record: Record, activity: int) -> Event:
    request = record.get("http_request")
    url = dig(request, "url") or {}
    url = {"url_string": url} if isinstance(url, str) else url
    peer = _peer(record)
    text = url.get("url_string") or url.get("text") or ""
    host = url.get("hostname") or (peer.get("host") if url.get("path") else None)
    if "://" not in text and host:
        query = f"?{url['query_string'].lstrip('?')}" if url.get("query_string") else ""
        port = f":{url['port']}" if url.get("port") else ""
        scheme = url.get("scheme") or ("https" if (count(url.get("port")) or peer.get("port")) == 443 else "http")
        text = f"{scheme}://{host}{port}{url.get('path') or ''}{query}"
    event = known(
        type="network",
        method=dig(request, "http_method") or _METHODS.get(activity),
        status=count(dig(record, "http_response", "code")),
        bytes_out=count(dig(request, "body_length") or dig(request, "length")),
        bytes_in=count(dig(record, "http_response", "body_length") or dig(record, "http_response", "length")),
    )
    named = destination(text) if "://" in text else {}
    event |= named | peer | known(host=named.get("host"))
    return event if "host" in event or "ip" in event else {}


def _dns(record: Record, activity: int) -> Event:
    if not (name := dig(record, "query", "hostname")):
        return {}
    answers = [answer["rdata"] for answer in record.get("answers") or () if dig(answer, "rdata")]
    query = name.removesuffix(".") or name
    return known(type="dns", query=query, record_type=dig(record, "query", "type"), answers=answers or None)


_READERS = {1001: _file, 1007: _process, 4001: _network, 4002: _http, 4003: _dns}
