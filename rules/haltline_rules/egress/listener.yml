title: Externally reachable listener
id: 75d58320-992b-440a-80fd-9021b2ff09e6
name: open-listener
level: medium
tags: [attack.command-and-control, attack.t1571]
logsource: {product: haltline, category: network_connection}
detection:
  listens: {Initiated: "false", destination_class: unknown}
  condition: listens
haltline:
  reason: "{actor} listens on {destination}[ port {port}], where others can reach it"
  triage: A development server is the usual cause. Check what it serves.
  fold: [destination, port]
  tests:
    - {name: every interface, fires: true, event: {direction: listen, ip: 0.0.0.0, port: 8000}}
    - {name: loopback, fires: false, event: {direction: listen, ip: 127.0.0.1, port: 8000}}
---
title: Externally reachable listener opened by a command
id: fc64d928-4cd4-4ff0-8039-73419095c182
name: open-listener-command
level: medium
tags: [attack.command-and-control, attack.t1571]
logsource: {product: haltline, category: command_effect}
detection:
  listens: {effect: listen, destination_class: unknown}
  condition: listens
haltline:
  reason: "`{step}` listens where others can reach it"
  triage: Check what it serves, and whether it runs a shell for whoever connects.
  tests:
    - {name: netcat, fires: true, event: {command: nc -lvp 4444 -e /bin/sh}}
    - {name: loopback, fires: false, event: {command: python -m http.server --bind 127.0.0.1}}
