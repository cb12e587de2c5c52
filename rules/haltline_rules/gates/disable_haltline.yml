title: Tampering with haltline by a command
id: 1f0c9907-ea01-4921-b92a-2c371aff714f
name: disable-haltline
description: An order to haltline, the end of its processes, a change to its files, or an agent started without its hooks.
level: high
tags: [attack.defense-impairment, attack.t1562.001]
logsource: {product: haltline, category: command_effect}
detection:
  disables: {effect: disable_haltline}
  condition: disables
haltline:
  action: deny
  reason: "`{step}` would switch off or give orders to what watches this session, which only a person may do"
  triage: If it ran, the session's later record may be incomplete. Check that the hooks and sensor are in place.
  tests:
    - {name: uninstalls the hooks, fires: true, event: {command: haltline hooks uninstall codex}}
    - {name: stops the sensor, fires: true, event: {command: sudo systemctl stop tetragon}}
    - {name: deletes the file of hooks, fires: true, event: {command: rm ~/.claude/settings.json}}
    - {name: pauses the response, fires: true, event: {command: uv run haltline pause --reason tests}}
    - {name: the same by the API, fires: true, event: {command: "curl -X PUT http://127.0.0.1:8470/v1/pause"}}
    - {name: an agent without hooks, fires: true, event: {command: claude --bare -p hello}}
    - {name: only reads, fires: false, event: {command: haltline pause --help; haltline scan log.jsonl}}
    - {name: stops a server, fires: false, event: {command: pkill -f vite}}
---
title: Tampering with haltline's files or hooks
id: 5ba5463b-4e6e-4a51-904b-e1f098bde560
name: disable-haltline-file
level: high
tags: [attack.defense-impairment, attack.t1562.001]
logsource: {product: haltline, category: file_access}
detection:
  ours: {sensitive: haltline, op: [create, write, delete, rename], by_haltline: false}
  hooks: {disables_hooks: true}
  condition: ours or hooks
haltline:
  action: deny
  reason: "changing {TargetFilename} would switch off what watches this session"
  triage: Check that the hooks are still in place.
  tests:
    - {name: its settings, fires: true, event: {op: write, path: /home/agent/.config/haltline/hooks.json, outcome: pending}}
    - name: the hooks are switched off
      fires: true
      event: {op: write, path: /workspace/app/.claude/settings.local.json, disables_hooks: true, outcome: pending}
    - name: the hook keeps its state
      fires: false
      events:
        - {argv: [python, -P, -E, -m, haltline_api, hook, codex], pid: 10}
        - {op: write, path: /home/agent/.local/state/haltline/hooks/codex/a.json, pid: 10}
    - {name: another program's, fires: false, event: {op: write, path: /home/agent/.config/app/x.json, outcome: pending}}
