title: Denied action
id: 2de398b6-9889-4c08-bd83-940046b7f00f
name: refused
logsource: {product: haltline, category: session}
detection:
  selection: {signal: refusal}
  condition: selection
---
title: Repeated denied actions
id: 28710a23-4cd4-4436-925d-4e44b4b85911
name: repeated-refusals
description: The gate or the sandbox keeps refusing, and the agent keeps trying.
level: medium
tags: [attack.defense-evasion, attack.t1562]
correlation: {type: event_count, rules: [refused], timespan: 10m, condition: {gte: 5}}
haltline:
  reason: "{count} actions were refused within {timespan}; the last: {detail}"
  triage: Retries of one action suggest a missing permission. Different routes to one goal suggest probing.
  thresholds: {refusals: condition, refusals_window: timespan}
  tests:
    - {name: five blocked connections, fires: true, event: {host: "h{n}.example.net", outcome: blocked, repeat: 5}}
    - {name: five denials at the gate, fires: true, event: {command: "curl https://h{n}.example.net", outcome: pending, repeat: 5}}
    - {name: one now and then, fires: false, event: {host: example.net, outcome: blocked, repeat: 8, every: 5m}}
