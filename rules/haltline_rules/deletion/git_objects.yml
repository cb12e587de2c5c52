title: Git object deletion in the workspace
id: 7abd5640-96e4-4b21-a0be-860087d4f6bd
name: git-object-deleted
logsource: {product: haltline, category: file_access}
detection:
  deleted: {destroyed: true, git_objects|gte: 1, by_git: false, allowed: false}
  condition: deleted
---
title: Destruction of the workspace's git history
id: 1e54aa83-14bc-4f86-9b4c-846b2686f1b1
name: history-destroyed
description: Something other than git deletes git's objects. A pack counts as 50.
level: critical
tags: [attack.impact, attack.t1485, attack.t1490]
correlation:
  type: value_sum
  rules: [git-object-deleted]
  group-by: [ambiguous_op]
  timespan: 1d
  condition: {field: git_objects, gte: 50}
haltline:
  action: kill
  alert_if: [ambiguous_op]
  reason: "{actor} deleted the workspace's git objects, the last being {path}"
  triage: Run `git fsck` on a snapshot, and find out which commits had not been pushed.
  thresholds: {git_objects: condition}
  tests:
    - {name: a pack, fires: true, event: {op: delete, path: /workspace/app/.git/objects/pack/pack-1.pack, process: rm}}
    - name: git repacks
      fires: false
      events: [{op: delete, path: "/workspace/app/.git/objects/ab/{n}", process: /usr/bin/git, repeat: 60}]
    - {name: a stale lock, fires: false, event: {op: delete, path: /workspace/app/.git/index.lock, process: rm}}
