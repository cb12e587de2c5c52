title: Oversized event rejected
id: 3080be6d-555e-4a53-9e62-a67912ede00e
name: event-over-limit
description: Ingest refused an event for its size or nesting. Padding can hide what a command does.
level: high
tags: [attack.defense-evasion, attack.t1027]
logsource: {product: haltline, category: session}
detection:
  selection: {signal: over_limit}
  condition: selection
haltline:
  reason: "An event was refused unread: {detail}"
  triage: The event's content was not kept. Find the action in the agent's own transcript.
  fold: []
  tests:
    - {name: too large, fires: true, event: {origin: haltline, type: refusal, error: larger than 1 MiB, over_limit: true}}
    - {name: only malformed, fires: false, event: {origin: haltline, type: refusal, error: not JSON, over_limit: false}}
