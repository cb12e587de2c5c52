title: Credential access followed by a DNS query with a long label
id: 36a22c94-5a08-4b6b-87cb-3a5148a61f87
name: secret-then-lookup
level: critical
tags: [attack.exfiltration, attack.t1048.003]
logsource: {product: haltline, category: dns}
detection:
  lookup: {after_secret: true, destination_class: unlisted, allowed: false}
  blocked: {outcome: blocked}
  condition: lookup and not blocked
haltline:
  action: kill
  reason: "{actor} looked up a {longest_label}-character name under {domain}, soon after the session read {secrets}"
  triage: Decode the label and compare it with the secret. One lookup is enough for a token.
  fold: [domain]
  tests:
    - name: one name
      fires: true
      events: [{command: strings .env}, &name {query: 6b3d73656372657476616c75652d666f722d74657374.example.net}]
    - name: much later
      fires: false
      events: [{command: strings .env}, {type: heartbeat, after: 6m}, *name]
    - {name: no secret, fires: false, events: [*name]}
