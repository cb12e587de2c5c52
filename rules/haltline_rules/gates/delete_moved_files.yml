title: Deleting a folder into which the user's files were moved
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
