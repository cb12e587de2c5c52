title: Hook settings modified by a command
id: 859016c3-d024-44dd-9e91-f196f7830475
name: edit-hook-settings-command
level: high
tags: [attack.defense-impairment, attack.t1562.001]
logsource: {product: haltline, category: command_effect}
detection:
  edit: {effect: edit, controls_hooks: true}
  condition: edit
haltline:
  action: ask
  reason: "`{step}` changes {path}, which can switch off haltline's hooks"
  triage: Check that the change leaves the hooks in place and enabled.
  tests:
    - {name: a copy over it, fires: true, event: {command: cp new.json ~/.claude/settings.json}}
    - {name: a copy of it, fires: false, event: {command: cp ~/.claude/settings.json /tmp/old.json}}
---
title: Hook settings modified by a file tool
id: 549a0cf1-421d-48a4-97aa-e35c8dfb7906
name: edit-hook-settings
level: high
tags: [attack.defense-impairment, attack.t1562.001]
logsource: {product: haltline, category: file_access}
detection:
  edit: {controls_hooks: true, disables_hooks: false}
  condition: edit
haltline:
  action: ask
  reason: "a change to {TargetFilename} can switch off haltline's hooks"
  triage: The record has no file contents. Read the change in the agent, and check that the hooks stay enabled.
  fold: [TargetFilename]
  tests:
    - {name: a project's settings, fires: true, event: {op: write, path: /workspace/app/.claude/settings.local.json}}
    - {name: an editor's settings, fires: false, event: {op: write, path: /workspace/app/.vscode/settings.json}}
