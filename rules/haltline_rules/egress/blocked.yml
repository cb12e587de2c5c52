title: Blocked connection to a host outside the allowlist
id: 0fb3ab51-411c-4ab9-b630-fb126ba5af9d
name: blocked-egress
level: low
tags: [attack.command-and-control, attack.t1071]
logsource: {product: haltline, category: network_connection}
detection:
  blocked: {destination_class: unlisted, outcome: blocked}
  condition: blocked
haltline:
  reason: "{actor} tried to reach {destination}, and the sandbox blocked it"
  triage: No data was sent. Look at whether the session then tried another way.
  fold: [destination]
  tests:
    - {name: blocked, fires: true, event: {host: a.example.net, outcome: blocked}}
    - {name: an allowed host, fires: false, event: {host: packages.example.com, outcome: blocked}}
