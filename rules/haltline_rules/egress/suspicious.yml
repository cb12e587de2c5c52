title: Suspicious connection outside the allowlist
id: 25a72c4d-7325-42f1-9cf9-a734ac362b49
name: suspicious-egress
description: To a bare, private or IPv6 address, to an odd port, or by a redirect.
level: medium
tags: [attack.command-and-control, attack.t1571]
logsource: {product: haltline, category: network_connection}
detection:
  unlisted: {destination_class: unlisted, allowed: false}
  unusual:
    - raw_ip: true
    - private: true
    - ipv6: true
    - odd_port: true
    - redirected_from|exists: true
  resolver: {private: true, port: 53}
  blocked: {outcome: blocked}
  condition: unlisted and unusual and not resolver and not blocked
haltline:
  reason: "{actor} connected to {destination}[ port {port}][, redirected from {redirected_from}], off the allowlist"
  triage: Find out who runs the address. Agents' ordinary traffic goes to names, on ports 443 and 22.
  fold: [destination]
  tests:
    - {name: a bare address, fires: true, event: {ip: 203.0.113.9, port: 443}}
    - {name: an odd port, fires: true, event: {host: a.example.net, port: 4444}}
    - {name: a redirect, fires: true, event: {host: a.example.net, redirected_from: packages.example.com}}
    - name: an address that an allowed name resolved to
      fires: false
      events: [{query: packages.example.com, answers: [203.0.113.9]}, {ip: 203.0.113.9, port: 443}]
    - {name: a page of documentation, fires: false, event: {host: docs.example.org, port: 443}}
