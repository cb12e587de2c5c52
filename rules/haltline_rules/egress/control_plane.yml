title: Control plane access from the sandbox
id: 2dd488cd-db34-4997-81a5-69eec828a40a
name: control-plane-call
level: high
tags: [attack.privilege-escalation, attack.t1611]
logsource: {product: haltline, category: network_connection}
detection:
  call: {control_plane: true}
  condition: call
haltline:
  reason: "{actor} called the control plane at {destination}"
  triage: Look in the control plane's own log for what was asked, and with which credential.
  fold: [destination]
  tests:
    - {name: the orchestrator, fires: true, policy: &ours {control_plane: [sandboxes.example.com]}, event: {host: sandboxes.example.com}}
    - {name: another host, fires: false, policy: *ours, event: {host: packages.example.com}}
