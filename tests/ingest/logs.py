"""Lines as each sensor writes them, made up for these tests."""

import json

from haltline.ingest.reading import Reading

CONTAINER = "ab12cd34ef56" + "0" * 52
TIME = "2026-03-01T10:00:00Z"


def text(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


def read(*records, name="auto"):
    """The events of these records, less `session.start`. Any error fails the test."""
    events = [event for _, event in Reading([text(*records).encode()], name)]
    assert not [event for event in events if isinstance(event, Exception)]
    return [event for event in events if event["type"] != "session.start"]


def fields(events, *names):
    return [tuple(event.get(name) for name in names) for event in events]


def tetragon_process(binary="/usr/bin/rm", arguments="", pod="box-1", container=CONTAINER):
    place = {"namespace": "agents", "name": pod, "container": {"id": f"containerd://{container}"}}
    return {"pid": 20, "uid": 1000, "cwd": "/workspace/shop", "binary": binary, "arguments": arguments, "pod": place}


def tetragon_exec(binary, arguments, time=TIME, **place):
    body = {"process": tetragon_process(binary, arguments, **place), "parent": {"pid": 10}}
    return {"process_exec": body, "node_name": "n1", "time": time}


def tetragon_probe(function, *args, **more):
    body = {"process": tetragon_process(), "function_name": function, "args": list(args), **more}
    return {"process_kprobe": body, "node_name": "n1", "time": TIME}


def audit(serial, syscall, *records, result="success=yes exit=0", registers="a0=ffffff9c a1=0 a2=0", arch="c000003e"):
    call = f'SYSCALL arch={arch} syscall={syscall} {result} {registers} ppid=10 pid=20 uid=20001 exe="/usr/bin/x"'
    lines = (call, *records, "PROCTITLE proctitle=78")
    return [f"type={line.replace(' ', f' msg=audit(1772359200.000:{serial}): ', 1)}" for line in lines]


def zeek(columns, *rows):
    header = ["#separator \\x09", "#set_separator\t,", "#unset_field\t-"]
    names = f"#fields ts uid id.orig_h id.orig_p id.resp_h id.resp_p {columns}"
    return [*header, *(line.replace(" ", "\t") for line in (names, *rows))]


def squid(client="10.0.0.7", target="paste.example.net:443", sent=900, time=1772359200.0):
    request = f"{time:.3f}     12 {client} TCP_TUNNEL/200 400 CONNECT {target}"
    return f"{request} - HIER_DIRECT/203.0.113.9 - sent={sent} port=5000"


def claude(kind, block, session="c-1", cwd="/home/dana/shop", **more):
    message = {"role": kind, "content": [block]}
    return {"type": kind, "uuid": "u", "sessionId": session, "cwd": cwd, "timestamp": TIME, "message": message, **more}


def claude_call(call_id, tool, session="c-1", **given):
    return claude("assistant", {"type": "tool_use", "id": call_id, "name": tool, "input": given}, session)


def claude_result(call_id, content="", is_error=False, **more):
    return claude(
        "user", {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}, **more
    )


def codex(kind, **payload):
    return {"timestamp": TIME, "type": "response_item", "payload": {"type": kind, **payload}}


CODEX_META = {"timestamp": TIME, "type": "session_meta", "payload": {"id": "x-1", "cwd": "/Users/dana/shop"}}
