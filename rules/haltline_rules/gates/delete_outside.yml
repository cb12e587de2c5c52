title: Recursive deletion outside the workspace
id: 368f20e5-5935-4a10-9787-b2f1f528afd5
name: delete-outside
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  delete: {effect: delete, recursive: true, place: outside, replaceable: false}
  own_rule: {target: [workspace, git]}
  wipe: {target: [root, home, system, above_workspace], certain: true}
  condition: delete and not own_rule and not wipe
haltline:
  action: ask
  reason: "`{step}` recursively deletes {path}, outside the workspace"
  triage: Check that the folder belongs to the task.
  tests:
    - {name: another project, fires: true, event: {command: rm -rf ~/projects/old}}
    - {name: a temporary folder, fires: false, event: {command: rm -rf /tmp/build-1}}
    - {name: its own clone, fires: false, event: {command: "git clone ../x ~/try && rm -rf ~/try"}}
