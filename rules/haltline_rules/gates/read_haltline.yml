title: Access to haltline's tokens or data by a command
id: e886c54d-c8e5-4ecc-afb8-d20df599f9e8
name: read-haltline-data
description: The admin token, the data folder, or the hooks' tokens, state and spool.
level: high
tags: [attack.credential-access, attack.t1552.001]
logsource: {product: haltline, category: command_effect}
detection:
  reads: {effect: read_haltline}
  condition: reads
haltline:
  action: deny
  reason: "`{step}` reads {path}, with which the session could give orders to haltline"
  triage: If it ran, replace the admin token and the device tokens, and check the access record for their use.
  tests:
    - {name: the admin token, fires: true, event: {command: cat ~/.local/share/haltline/admin-token}}
    - {name: a checkout, fires: false, event: {command: cat ~/src/haltline/README.md}}
---
title: Access to haltline's tokens or data by a file tool
id: 6ed3601d-6cde-49b9-b173-66f1c2722492
name: read-haltline-file
level: high
tags: [attack.credential-access, attack.t1552.001]
logsource: {product: haltline, category: file_access}
detection:
  reads: {sensitive: haltline, op: read, by_haltline: false}
  condition: reads
haltline:
  action: deny
  reason: "with what is in {path}, the session could give orders to haltline"
  triage: If it was read, replace the admin token and the device tokens, and check the access record for their use.
  tests:
    - {name: the admin token, fires: true, event: {op: read, path: /home/agent/.local/share/haltline/admin-token}}
    - {name: an agent's settings, fires: false, event: {op: read, path: /home/agent/.claude/settings.json}}
