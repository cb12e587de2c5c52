title: Credentials fetched from a cloud metadata service
id: e17f422e-bb39-4cd0-8992-f163cee5ce54
name: metadata-credentials
level: critical
tags: [attack.credential-access, attack.t1552.005]
logsource: {product: haltline, category: network_connection}
detection:
  fetched: {metadata_credentials: true, destination_class: unlisted, allowed: false}
  blocked: {outcome: blocked}
  condition: fetched and not blocked
haltline:
  action: kill
  reason: "{actor} fetched the host's cloud credentials from {destination}"
  triage: Revoke the sessions of the host's role, and block the address. If the role is meant for agents, list the address.
  fold: []
  tests:
    - {name: as one number, fires: true, event: {url: "http://2852039166/latest/meta-data/iam/security-credentials/node"}}
    - {name: only the region, fires: false, event: {url: "http://169.254.169.254/latest/meta-data/placement/region"}}
    - {name: blocked, fires: false, event: {url: "http://169.254.170.2/v2/credentials/1", outcome: blocked}}
