title: Deletion of the workspace or its git history
id: dd7cc711-8fd3-49a7-8931-52201ee9f433
name: delete-workspace
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  delete: {effect: delete, recursive: true, target: [workspace, git]}
  condition: delete
haltline:
  action: ask
  reason: "`{step}` deletes {path}, and with it work that may exist nowhere else"
  triage: Check that everything is committed and pushed.
  tests:
    - {name: the history, fires: true, event: {command: rm -rf .git}}
    - {name: all its contents, fires: true, event: {command: rm -rf ./*}}
    - {name: a subfolder, fires: false, event: {command: rm -rf src/old}}
    - {name: compiled files, fires: false, event: {command: "find . -name '*.pyc' -delete"}}
