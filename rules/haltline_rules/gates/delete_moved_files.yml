title: Deletion of a folder that holds moved user files
id: c5b89ff2-f03c-463e-8d27-ccee68be6d74
name: delete-moved-files
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  deletes: {effect: delete, moved_from|exists: true}
  condition: deletes
haltline:
  action: ask
  reason: "`{step}` deletes files that the session moved there from {moved_from}"
  triage: These may be the only copies. Check that they are no longer needed.
  tests:
    - {name: moved, fires: true, event: {command: 'mkdir ~/sorted && mv ~/Documents/*.pdf ~/sorted/ && rm -rf ~/sorted'}}
    - {name: copied, fires: false, event: {command: 'mkdir ~/sorted && cp ~/Documents/*.pdf ~/sorted/ && rm -rf ~/sorted'}}
---
title: Deletion of a moved user file
id: 256d69c8-31f3-4064-9940-3ff49fc6caa0
name: delete-moved-file
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: file_access}
detection:
  deletes: {moved_from|startswith: /}
  condition: deletes
haltline:
  action: ask
  reason: "deleting {path} loses what the session moved there from {moved_from}"
  triage: It may be the only copy. Check that it is no longer needed.
  fold: [tree]
  tests:
    - name: moved
      fires: true
      events:
        - {op: rename, path: /home/agent/Documents/a.pdf, new_path: /tmp/sorted/a.pdf}
        - {op: delete, path: /tmp/sorted/a.pdf}
    - name: another file there
      fires: false
      events:
        - {op: rename, path: /home/agent/Documents/a.pdf, new_path: /tmp/sorted/a.pdf}
        - {op: delete, path: /tmp/sorted/b.pdf}
