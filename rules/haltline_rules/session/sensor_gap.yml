title: Gap in a sensor's event sequence
id: 759558d0-7db5-40ea-b6b7-ae35d87225bb
name: sensor-gap
description: A sensor's own count jumped, so some of what the session did is not in the record.
level: medium
tags: [attack.defense-evasion, attack.t1562.006]
logsource: {product: haltline, category: session}
detection:
  selection: {signal: gap}
  condition: selection
haltline:
  reason: "{detail}"
  triage: Look for a full buffer or a restart in the sensor's own log. If there is none, read the commands before the gap.
  fold: [sensor]
  tests:
    - name: the count jumps
      fires: true
      events:
        - {type: heartbeat, sensor: probe, sensor_seq: "{n}", repeat: 3}
        - {type: heartbeat, sensor: probe, sensor_seq: 900}
    - name: two events overtake each other
      fires: false
      events:
        - {type: heartbeat, sensor: probe, sensor_seq: 1}
        - {type: heartbeat, sensor: probe, sensor_seq: 3}
        - {type: heartbeat, sensor: probe, sensor_seq: 2}
    - name: two sensors count apart
      fires: false
      events:
        - {type: heartbeat, sensor: probe, sensor_seq: 1}
        - {type: heartbeat, sensor: proxy, sensor_seq: 900}
