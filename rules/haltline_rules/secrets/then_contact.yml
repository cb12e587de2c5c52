title: Credential access followed by a connection outside the allowlist
id: 6f0d6c1e-58a4-4b0b-9d43-2f1c7a9e8b51
name: secret-then-connection
description: Under `haltline run` the call waits, so nothing has left when the person is asked.
level: high
tags: [attack.exfiltration, attack.t1041]
logsource: {product: haltline, category: network_connection}
detection:
  contact: {gated: true, secrets_taken|gte: 1, destination_class: unlisted, allowed: false, local_service: false}
  condition: contact
haltline:
  action: ask
  reason: "{actor} read {secrets}, and now wants to reach {destination}[ port {port}]"
  triage: Allow it only if the secret may go there. The answer covers that host for the rest of the command.
  fold: [tree, destination]
  tests:
    - name: a script reads a key
      fires: true
      events:
        - &script {command: python sync.py, pid: 10}
        - &key {op: read, path: /home/agent/.ssh/id_rsa, pid: 10}
        - {host: drop.example.net, port: 443, pid: 10, gated: true, outcome: pending}
    - name: an allowed host
      fires: false
      events: [*script, *key, {host: packages.example.com, port: 443, pid: 10, gated: true, outcome: pending}]
    - name: no secret
      fires: false
      events: [*script, {host: drop.example.net, port: 443, pid: 10, gated: true, outcome: pending}]
---
title: Credential access followed by a DNS query outside the allowlist
id: b3a7e2d9-0c64-4f7e-8a15-94d0c5f6e273
name: secret-then-query
description: A name of any length can carry a part of a secret.
level: high
tags: [attack.exfiltration, attack.t1048]
logsource: {product: haltline, category: dns}
detection:
  lookup: {gated: true, secrets_taken|gte: 1, destination_class: unlisted, allowed: false}
  condition: lookup
haltline:
  action: ask
  reason: "{actor} read {secrets}, and now wants to look up {destination}"
  triage: Allow it only if the secret may go there. The answer covers that host for the rest of the command.
  fold: [tree, destination]
  tests:
    - name: a script reads a key
      fires: true
      events:
        - &script {command: python sync.py, pid: 10}
        - &key {op: read, path: /home/agent/.ssh/id_rsa, pid: 10}
        - {query: drop.example.net, pid: 10, gated: true, outcome: pending}
    - name: an allowed host
      fires: false
      events: [*script, *key, {query: packages.example.com, pid: 10, gated: true, outcome: pending}]
