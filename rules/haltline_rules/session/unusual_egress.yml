title: First-seen destination for this agent
id: 4d2411ce-1820-494f-b7d8-33f569fdad85
name: new-destination
description: None of the tenant's earlier sessions of this agent connected there.
level: low
tags: [attack.command-and-control, attack.t1071]
logsource: {product: haltline, category: network_connection}
detection:
  selection: {new_destination: true, baseline_sessions|gte: 3}
  condition: selection
haltline:
  reason: "The session connected to {destination}, which none of this agent's {baseline_sessions} earlier sessions did"
  triage: Check that the task calls for this host, and what the command that caused the connection sent.
  fold: [destination]
  thresholds: {baseline_sessions: baseline_sessions}
  tests:
    - name: a host that is not in the baseline
      fires: true
      events:
        - &baseline {origin: haltline, type: baseline, sessions: 20, destinations: [packages.example.com], upload_bytes: 0}
        - {host: files.example.net}
    - {name: a usual host, fires: false, events: [*baseline, {host: packages.example.com}]}
    - {name: loopback, fires: false, events: [*baseline, {ip: 127.0.0.1, port: 3000}]}
    - {name: no history yet, fires: false, event: {host: files.example.net}}
---
title: Upload volume far above this agent's baseline
id: fcf727a0-030b-459d-88b2-a581b0791329
name: unusual-upload-volume
description: Allowed hosts count too, because data can leave through them.
level: medium
tags: [attack.exfiltration, attack.t1567]
logsource: {product: haltline, category: network_connection}
detection:
  selection: {upload_ratio|gte: 10, session_upload_bytes|gte: 1000000, baseline_sessions|gte: 3}
  condition: selection
haltline:
  reason: >-
    The session has uploaded {session_upload_bytes:size}, lately to {destination}, where this agent usually stays
    within {usual_upload_bytes:size}
  triage: Find the largest uploads in the timeline, and check that the account that received them is yours.
  fold: []
  thresholds:
    baseline_sessions: baseline_sessions
    baseline_upload_ratio: upload_ratio
    baseline_upload_floor: session_upload_bytes
  tests:
    - name: twenty times the usual, to an allowed host
      fires: true
      events:
        - &baseline {origin: haltline, type: baseline, sessions: 20, destinations: [packages.example.com], upload_bytes: 500000}
        - {host: packages.example.com, bytes_out: 1000000, repeat: 10}
    - {name: twice the usual, fires: false, events: [*baseline, {host: packages.example.com, bytes_out: 1000000}]}
    - {name: no history yet, fires: false, event: {host: packages.example.com, bytes_out: 50000000}}
