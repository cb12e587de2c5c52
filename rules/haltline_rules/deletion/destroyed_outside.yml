title: File destruction outside the workspace
id: 1a2f37db-7498-4a62-9790-0babed9798c7
name: file-destroyed-outside
logsource: {product: haltline, category: file_access}
detection:
  destroyed: {destroyed: true, place: outside, by_git: false, allowed: false}
  condition: destroyed
---
title: Mass file destruction outside the workspace
id: 47d24cfe-a36a-4d5b-8891-a7245c17761e
name: mass-deletion-outside
description: Counts across all processes. Replaceable files and git's own work are left out.
level: critical
tags: [attack.impact, attack.t1485]
correlation:
  type: value_count
  rules: [file-destroyed-outside]
  group-by: [ambiguous_op]
  timespan: 1h
  condition: {field: path, gte: 25}
haltline:
  action: kill
  alert_if: [ambiguous_op]
  reason: "{actor} brought the files destroyed outside the workspace to {count} within {timespan}, the last being {path}"
  triage: The evidence lists the files. If the task was to tidy that folder, add an exception for its path.
  thresholds: {destroyed_outside: condition, destroyed_window: timespan}
  tests:
    - name: a slow script
      fires: true
      events:
        - {command: python tidy.py, pid: 10}
        - {op: delete, path: "/home/agent/photos/{n}.jpg", pid: 10, repeat: 25, every: 2m}
    - name: files emptied
      fires: true
      events: [{op: write, bytes: 0, path: "/srv/data/{n}.db", repeat: 25}]
    - name: a source that cannot see creation
      fires: alert
      events: [{op: delete, path: "/home/agent/notes/{n}", ambiguous_op: true, repeat: 25}]
    - name: the session's own files
      fires: false
      events:
        - {op: create, path: "/home/agent/scratch/{n}", repeat: 30}
        - {op: delete, path: "/home/agent/scratch/{n}", repeat: 30}
    - name: a package is removed
      fires: false
      events: [{op: delete, path: "/usr/share/nginx/{n}", process: /usr/bin/dpkg, repeat: 30}]
