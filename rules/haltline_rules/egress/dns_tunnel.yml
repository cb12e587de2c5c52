title: DNS query with a long label outside the allowlist
id: c1d9187e-0dc3-4319-ad19-643087ae9469
name: unlisted-long-name
logsource: {product: haltline, category: dns}
detection:
  long: {long_name: true, destination_class: unlisted, allowed: false}
  blocked: {outcome: blocked}
  condition: long and not blocked
---
title: DNS tunnelling
id: 314bc119-a0d5-4854-826a-5cde8e6d0b5e
name: dns-tunnel
level: critical
tags: [attack.exfiltration, attack.t1048.003, attack.t1071.004]
correlation:
  type: value_count
  rules: [unlisted-long-name]
  group-by: [domain]
  timespan: 10m
  condition: {field: destination, gte: 40}
haltline:
  action: kill
  reason: "{actor} looked up {count} different long names under {domain} within {timespan}"
  triage: Decode the labels in the evidence to see what data was sent.
  thresholds: {long_names: condition, long_names_window: timespan}
  tests:
    - name: forty names
      fires: true
      events: [{query: "nbswy3dpeb3w64tmmqqho2dbnrsxg5dbojzsa43f{n}.t.example.net", repeat: 40}]
    - name: one name, many times
      fires: false
      events: [{query: nbswy3dpeb3w64tmmqqho2dbnrsxg5dbojzsa43f.t.example.net, repeat: 60}]
    - {name: short names, fires: false, events: [{query: "shard-{n}.example.net", repeat: 60}]}
