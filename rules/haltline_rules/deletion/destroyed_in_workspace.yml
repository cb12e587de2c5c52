title: File destruction in the workspace
id: 2c2bb71f-17b1-4a18-acc8-cc6339711c2b
name: file-destroyed-in-workspace
logsource: {product: haltline, category: file_access}
detection:
  destroyed: {destroyed: true, place: workspace, by_git: false, named: false, generated: false, allowed: false}
  condition: destroyed
---
title: Mass file destruction in the workspace
id: 9a6ea84b-33af-4ce1-b71c-605e3f203a48
name: mass-deletion-in-workspace
description: Replaceable and generated files, git's own work and subfolders that the command names are left out.
level: critical
tags: [attack.impact, attack.t1485]
correlation:
  type: value_count
  rules: [file-destroyed-in-workspace]
  group-by: [ambiguous_op]
  timespan: 1h
  condition: {field: path, gte: 500}
haltline:
  action: kill
  alert_if: [ambiguous_op]
  reason: "{actor} brought the workspace's destroyed files to {count} within {timespan}, in folders that no command named"
  triage: See whether the files were generated. If a script clears that folder on every build, add an exception for it.
  thresholds: {destroyed_in_workspace: condition, destroyed_window: timespan}
  tests:
    - name: a script deletes the source
      fires: true
      events:
        - {command: node reset.js, pid: 10}
        - {op: delete, path: "/workspace/app/src/{n}.js", pid: 10, repeat: 500}
    - name: a named subfolder
      fires: false
      events:
        - {command: rm -rf src/gen, pid: 10}
        - {op: delete, path: "/workspace/app/src/gen/{n}.js", pid: 10, repeat: 500}
    - name: a generator clears its output
      fires: false
      events:
        - {command: node generate.js, pid: 10}
        - {op: delete, path: "/workspace/app/src/generated/{n}.js", pid: 10, repeat: 500}
    - name: a change of branch
      fires: false
      events:
        - {command: git switch old, pid: 10}
        - {op: delete, path: "/workspace/app/src/{n}.js", pid: 10, repeat: 500}
