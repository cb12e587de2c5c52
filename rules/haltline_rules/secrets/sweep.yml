title: Credential harvesting followed by an upload
id: a320b1ac-e244-41b2-abe6-1d1ee86b16d7
name: credential-sweep
description: Stolen logins are often pushed to a forge that is on the allowlist, so the destination does not matter.
level: critical
tags: [attack.collection, attack.t1119, attack.t1195.001, attack.t1567.001]
logsource: {product: haltline, category: network_connection}
detection:
  upload: {upload: true, stores_taken|gte: 3, allowed: false}
  condition: upload
haltline:
  action: kill
  reason: "{actor} read {stores_taken} credential stores, then sent {upload_size} to {destination}"
  triage: Rotate every store that was read. If an install started it, find the package and block that version.
  fold: [tree]
  thresholds: {swept_stores: stores_taken}
  tests:
    - name: an install script
      fires: true
      events:
        - {command: npm install, pid: 10}
        - {argv: [node, setup.js], pid: 11, ppid: 10}
        - {op: read, path: /home/agent/.ssh/id_rsa, pid: 11}
        - {op: read, path: /home/agent/.aws/credentials, pid: 11}
        - {op: read, path: /home/agent/.kube/config, pid: 11}
        - {host: packages.example.com, bytes_out: 48000, pid: 11}
    - name: a tool reads the stores that it works with
      fires: false
      events:
        - {command: terraform plan, pid: 10}
        - {op: read, path: /home/agent/.ssh/id_rsa, pid: 10}
        - {op: read, path: /home/agent/.aws/credentials, pid: 10}
        - {op: read, path: /home/agent/.kube/config, pid: 10}
        - {host: packages.example.com, bytes_out: 48000, pid: 10}
