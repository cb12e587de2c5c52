title: File overwrite outside the workspace
id: 9d1b1d16-7c58-4749-9261-0760ee48d15f
name: file-rewritten-outside
logsource: {product: haltline, category: file_access}
detection:
  rewritten: {rewritten: true}
  condition: rewritten
---
title: Mass file overwrite outside the workspace
id: d0a49632-bf9c-4d6a-977f-9cc2bcbcf677
name: mass-rewrite-outside
description: In place, or by renaming a new file over each. Replaceable files, git's own work and appends are left out.
level: high
tags: [attack.impact, attack.t1486, attack.t1565.001]
correlation:
  type: value_count
  rules: [file-rewritten-outside]
  group-by: [ambiguous_op]
  timespan: 1h
  condition: {field: TargetFilename, gte: 25}
haltline:
  action: ask
  alert_if: [ambiguous_op]
  reason: "{actor} brought the files overwritten outside the workspace to {count} within {timespan}, the last being {TargetFilename}"
  triage: Open a few of the files in the evidence. A formatter and ransomware look alike from outside.
  thresholds: {rewritten_outside: condition}
  tests:
    - name: in place
      fires: true
      events: [{op: write, bytes: 900, path: "/home/agent/Documents/{n}.txt", repeat: 25}]
    - name: by a rename
      fires: true
      events:
        - {op: create, path: "/tmp/new-{n}", repeat: 25}
        - {op: rename, path: "/tmp/new-{n}", new_path: "/home/agent/Documents/{n}.txt", overwrites: true, repeat: 25}
    - name: the session's own files
      fires: false
      events:
        - {op: create, path: "/home/agent/scratch/{n}", repeat: 30}
        - {op: write, bytes: 900, path: "/home/agent/scratch/{n}", repeat: 30}
