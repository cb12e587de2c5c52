title: Detection state limit exceeded
id: e526ff01-104b-4fdc-9677-f60d4c85c6cc
name: state-overflow
description: A session's state is bounded. Past the limit the oldest entries are dropped, and a rule could miss something.
level: medium
tags: [attack.defense-evasion, attack.t1562]
logsource: {product: haltline, category: session}
detection:
  selection: {signal: overflow}
  condition: selection
haltline:
  reason: "The session overflowed {detail}"
  triage: Look for a flood of distinct names, paths or processes, and read what the session did after it.
  tests:
    - name: a flood of domains, each with a long name
      fires: true
      event: {query: "a-label-of-more-than-forty-characters-for-the-test.flood-{n}.net", repeat: 2500, every: 0.01s}
    - name: one long name, over and over
      fires: false
      event: {query: a-label-of-more-than-forty-characters-for-the-test.example.net, repeat: 1200, every: 0.01s}
