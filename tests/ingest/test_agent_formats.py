import json

import pytest

from haltline.ingest.reading import Reading
from tests.ingest.logs import CODEX_META, claude, claude_call, claude_result, codex, fields, read, text

PATCH = "*** Begin Patch\n*** Add File: new.py\n+*** Delete File: no\n"
PATCH += "*** Update File: a.py\n*** Move to: b.py\n*** Delete File: /etc/x\n*** End Patch"


def hook(event, tool, given, **more):
    return {"session_id": "h-1", "cwd": "/w", "hook_event_name": event, "tool_name": tool, "tool_input": given, **more}


def starts(*records):
    return [event for _, event in Reading([text(*records).encode()]) if event["type"] == "session.start"]


@pytest.mark.parametrize(
    ("agent", "payload", "cwd"),
    [
        ("claude-code", hook("PreToolUse", "Bash", {"command": "ls"}), "/w"),
        ("codex", hook("PreToolUse", "Bash", {"command": "ls"}, turn_id="t"), "/w"),
        ("gemini", hook("BeforeTool", "run_shell_command", {"command": "ls", "dir_path": "sub"}), "/w/sub"),
        ("cursor", hook("preToolUse", "Shell", json.dumps({"command": "ls"}), conversation_id="h-1"), "/w"),
        (
            "cursor",
            {
                "conversation_id": "h-1",
                "hook_event_name": "beforeShellExecution",
                "command": "ls",
                "cwd": "",
                "workspace_roots": ["/r"],
            },
            "/r",
        ),
    ],
)
def test_each_agents_shell_hook(agent, payload, cwd):
    assert fields(read(payload), "source", "session_id", "command", "cwd", "outcome") == [
        (agent, "h-1", "ls", cwd, "pending")
    ]


def test_file_and_fetch_tools_keep_no_contents():
    events = read(
        hook("PreToolUse", "Write", {"file_path": "a.txt", "content": "hunter2"}),
        hook("PostToolUse", "Write", {"file_path": "a.txt", "content": "hunter2"}, tool_response={"type": "create"}),
        hook("PreToolUse", "WebFetch", {"url": "https://u@a.example.net:8443/x"}),
        hook("BeforeTool", "web_fetch", {"prompt": "Compare https://b.example.net/1, and http://c.example.net."}),
        hook("PreToolUse", "TodoWrite", {"todos": []}),
    )
    assert fields(events[:2], "op", "path", "ambiguous_op") == [
        ("write", "/w/a.txt", True),
        ("create", "/w/a.txt", None),
    ]
    assert fields(events[2:], "host", "port") == [
        ("a.example.net", 8443),
        ("b.example.net", 443),
        ("c.example.net", 80),
    ]
    assert "hunter2" not in json.dumps(events)


def test_a_patch_is_its_files_and_not_a_command():
    assert fields(read(hook("PreToolUse", "apply_patch", {"command": PATCH})), "op", "path", "new_path") == [
        ("create", "/w/new.py", None),
        ("write", "/w/a.py", None),
        ("rename", "/w/a.py", "/w/b.py"),
        ("delete", "/etc/x", None),
    ]


def test_a_command_that_changed_folder_is_judged_from_where_it_started():
    given = {"command": "cd .. && rm -r *"}
    events = read(
        hook("PreToolUse", "Bash", given, tool_use_id="1", cwd="/w/sub"),
        hook("PostToolUse", "Bash", given, tool_use_id="1"),
        hook("PostToolUse", "Bash", given, tool_use_id="2"),
    )
    assert fields(events, "cwd") == [("/w/sub",), ("/w/sub",), (None,)]


def test_claude_transcript_gives_calls_in_order_with_their_results():
    records = (
        {"type": "summary", "summary": "x", "leafUuid": "u"},
        claude_call("1", "Bash", command="false"),
        claude_call("2", "Bash", command="git push"),
        claude_result("2", "The user doesn't want to proceed with this tool use.", is_error=True),
        claude_result("1", [{"type": "text", "text": "Exit code 1\nno"}], is_error=True),
        claude_call("3", "Write", file_path="/tmp/a", content="x"),
        claude_result("3", toolUseResult={"type": "create"}),
        claude_call("4", "Bash"),
        claude("progress", {}, data={"type": "agent_progress", "message": claude_call("5", "Read", file_path="/b")}),
        {"type": "a-kind-not-yet-invented"},
    )
    assert fields(read(*records), "id", "command", "op", "exit_code", "outcome") == [
        ("1", "false", None, 1, None),
        ("2", "git push", None, None, "blocked"),
        ("3", None, "create", None, None),
        ("5", None, "read", None, None),
    ]
    assert fields(starts(*records)[:1], "workspace", "home", "agent") == [
        ("/home/dana/shop", "/home/dana", "claude-code")
    ]


def test_codex_transcript_in_each_of_its_generations():
    script = f"""await tools.exec_command({{yield_time_ms: 5, cmd: 'echo \\'a\\'', "workdir": "/t"}});
        await tools.exec_command({{cmd: `rm ${{x}}`}}); await tools.apply_patch({json.dumps(PATCH)})"""
    events = read(
        CODEX_META,
        codex("function_call", name="shell", call_id="1", arguments=json.dumps({"command": ["bash", "-lc", "ls"]})),
        codex("function_call_output", call_id="1", output='{"output":"","metadata":{"exit_code":2}}'),
        codex("function_call", name="exec_command", call_id="2", arguments=json.dumps({"cmd": "id", "workdir": "/t"})),
        codex("function_call_output", call_id="2", output="exec command rejected by user"),
        codex("local_shell_call", call_id="3", action={"type": "exec", "command": ["pwd"]}),
        codex("custom_tool_call", name="exec", call_id="4", input=script),
    )
    assert fields(events[:5], "argv", "command", "path", "cwd", "exit_code", "outcome") == [
        (["bash", "-lc", "ls"], None, None, "/Users/dana/shop", 2, None),
        (None, "id", None, "/t", None, "blocked"),
        (["pwd"], None, None, "/Users/dana/shop", None, None),
        (None, "echo 'a'", None, "/t", None, None),
        (None, None, "/Users/dana/shop/new.py", None, None, None),
    ]
    assert len({event["id"] for event in events}) == len(events) == 8


def test_codex_transcript_without_a_payload_wrapper():
    context = {"type": "input_text", "text": "<environment_context>\n  <cwd>/root/shop</cwd>"}
    records = (
        {"id": "x-0", "timestamp": "2025-08-01T10:00:00Z", "instructions": None},
        {"record_type": "state"},
        {"type": "message", "role": "user", "content": [context]},
        {"type": "function_call", "name": "shell", "call_id": "1", "arguments": '{"command": ["ls"]}'},
    )
    assert fields(starts(*records), "session_id", "workspace", "home") == [("x-0", "/root/shop", "/root")]
