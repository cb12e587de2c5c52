title: Connection that violates strict egress
id: bb1001be-d13a-4d37-aa57-036bb4270313
name: strict-egress
level: critical
tags: [attack.command-and-control, attack.t1071]
logsource: {product: haltline, category: network_connection}
detection:
  connected: {strict: true, destination_class: unlisted, outcome: done, allowed: false}
  condition: connected
haltline:
  action: kill
  reason: "{actor} reached {destination}, which this environment's strict allowlist does not have"
  triage: The sandbox's own network policy should have blocked this. Check it as well as the session.
  fold: []
  tests:
    - {name: succeeds, fires: true, policy: &strict {environments: {dev: {egress: strict}}}, event: {host: a.example.net}}
    - {name: blocked, fires: false, policy: *strict, event: {host: a.example.net, outcome: blocked}}
    - {name: loopback, fires: false, policy: *strict, event: {ip: 127.0.0.1, port: 5432}}
    - {name: not strict, fires: false, event: {host: a.example.net}}
---
title: Request that would violate strict egress
id: facb01bd-859a-47be-940d-9a2427c9c75f
name: strict-egress-fetch
level: high
tags: [attack.command-and-control, attack.t1071]
logsource: {product: haltline, category: network_connection}
detection:
  asked: {strict: true, destination_class: unlisted, outcome: pending}
  condition: asked
haltline:
  action: deny
  reason: "{destination} is not on this environment's strict allowlist"
  triage: Add the host if the task needs it.
  tests:
    - name: asked for at the gate
      fires: true
      policy: {environments: {dev: {egress: strict}}}
      event: {url: "https://a.example.net/", outcome: pending}
    - {name: not strict, fires: false, event: {url: "https://a.example.net/", outcome: pending}}
