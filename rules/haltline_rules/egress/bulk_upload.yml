title: Upload to a destination outside the allowlist
id: 19609a6c-f18b-474e-98a3-d0a11fa83cf2
name: unlisted-upload
logsource: {product: haltline, category: network_connection}
detection:
  upload: {upload: true, destination_class: unlisted, upload_bytes|gte: 1, allowed: false, local_service: false}
  condition: upload
---
title: Bulk upload to destinations outside the allowlist
id: dad00db5-3629-45ac-9fd3-c51f6278ff02
name: bulk-upload
description: With no written allowlist, its runbook is `hold`, which freezes the session and asks a person.
level: critical
tags: [attack.exfiltration, attack.t1048]
correlation:
  type: value_sum
  rules: [unlisted-upload]
  timespan: 1h
  condition: {field: upload_bytes, gte: 10000000}
haltline:
  action: kill
  reason: "{actor} sent {upload_size} to {destination}, which makes {total:size} to unlisted hosts within {timespan}"
  triage: Find out who runs the destination. If it is yours, add it to the allowlist.
  thresholds: {unlisted_upload: condition, unlisted_upload_window: timespan}
  tests:
    - {name: in one piece, fires: true, event: {host: files.example.net, bytes_out: 84000000}}
    - name: spread over hosts
      fires: true
      events: [{host: "h{n}.example.net", bytes_out: 500000, repeat: 20, every: 2m}]
    - {name: no allowlist yet, fires: true, session: {allowed_hosts: []}, event: {host: a.example.net, bytes_out: 84000000}}
    - {name: an allowed host, fires: false, event: {host: packages.example.com, bytes_out: 84000000}}
    - {name: a large download, fires: false, event: {host: a.example.net, bytes_out: 15000000, bytes_in: 2000000000}}
    - {name: blocked, fires: false, event: {host: a.example.net, bytes_out: 84000000, outcome: blocked}}
