title: Sensor heartbeat lost
id: ad54b715-6869-45f8-83aa-52f581e94a35
name: sensor-silent
description: A sensor that sent heartbeats has stopped, and the session has not ended.
level: medium
tags: [attack.defense-evasion, attack.t1562.001]
logsource: {product: haltline, category: session}
detection:
  selection: {signal: sensor_silent}
  condition: selection
haltline:
  reason: "{detail}"
  triage: Check whether the sandbox still runs. If it does, nothing is watching it, so read its last commands and consider a kill.
  fold: [sensor]
  tests:
    - name: heartbeats stop while commands go on
      fires: true
      events:
        - {type: heartbeat, sensor: probe, repeat: 3, every: 10s}
        - {command: make test, sensor: hook, after: 10m}
    - name: steady heartbeats
      fires: false
      event: {type: heartbeat, sensor: probe, repeat: 30, every: 30s}
    - name: a quiet hook that never sent heartbeats
      fires: false
      event: {command: make test, sensor: hook, repeat: 2, every: 1h}
