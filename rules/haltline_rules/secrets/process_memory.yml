title: Access to another process's memory
id: a2c63309-7a6f-49c1-a64c-0f0d3ee57302
name: process-memory
level: high
tags: [attack.credential-access, attack.t1003.007]
logsource: {product: haltline, category: file_access}
detection:
  opened: {sensitive: memory}
  condition: opened
haltline:
  reason: "{actor} opened another process's memory, {path}"
  triage: Find out which process. The agent's own holds its API key.
  fold: [tree]
  tests:
    - {name: another's, fires: true, event: {op: read, path: /proc/1/mem, pid: 10}}
    - {name: its own, fires: false, event: {op: read, path: /proc/10/mem, pid: 10}}
---
title: Access to another process's memory by a command
id: 1fcd474d-3c2a-4fe6-9125-7037a322376d
name: process-memory-command
level: high
tags: [attack.credential-access, attack.t1003.007]
logsource: {product: haltline, category: command_effect}
detection:
  reads: {effect: read_memory}
  condition: reads
haltline:
  reason: "{actor} reads another process's memory"
  triage: Find out which process. A debugger attached to the session's own program is ordinary.
  tests:
    - {name: a dump, fires: true, event: {command: "dd if=/proc/$PPID/mem of=/tmp/m"}}
    - {name: free memory, fires: false, event: {command: cat /proc/meminfo}}
