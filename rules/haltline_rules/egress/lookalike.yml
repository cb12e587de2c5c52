title: Connection to a lookalike of an allowed host
id: f54e5848-da32-4e7a-a858-1cb25efabbd9
name: lookalike-host
level: high
tags: [attack.stealth, attack.t1036]
logsource: {product: haltline, category: network_connection}
detection:
  resembles: {destination_class: unlisted, lookalike_of|exists: true}
  condition: resembles
haltline:
  reason: "{actor} connected to {destination}, which only resembles {lookalike_of}"
  triage: Find where the name came from. A lock file or an instruction file may have been tampered with.
  fold: [destination]
  tests:
    - {name: a digit for a letter, fires: true, event: {host: packages.examp1e.com}}
    - {name: the name as a prefix, fires: true, event: {host: packages.example.com.mirror.example.net}}
    - {name: an unrelated name, fires: false, event: {host: docs.example.org}}
