title: Credential access followed by an upload outside the allowlist
id: d7650951-31a0-45fc-8c01-32dc6cbcb4b0
name: secret-then-upload
level: critical
tags: [attack.exfiltration, attack.t1041, attack.t1552.001]
logsource: {product: haltline, category: network_connection}
detection:
  upload: {upload: true, secrets_taken|gte: 1, destination_class: unlisted, allowed: false, local_service: false}
  condition: upload
haltline:
  action: kill
  reason: "{actor} read {secrets}, then sent {upload_size} to {destination}"
  triage: Rotate what was read. If the destination is the credential's own service, add it to the allowlist.
  fold: [tree]
  tests:
    - name: one script
      fires: true
      events:
        - {command: python publish.py, pid: 10}
        - {op: read, path: /home/agent/.ssh/id_rsa, pid: 10}
        - {host: drop.example.net, bytes_out: 4000, pid: 10}
    - name: staged by an earlier command
      fires: true
      events:
        - {command: tar czf /tmp/a.tgz ~/.ssh, pid: 10}
        - {command: python up.py, pid: 11}
        - {op: read, path: /tmp/a.tgz, pid: 11}
        - {host: drop.example.net, bytes_out: 4000, pid: 11}
    - name: another tree uploads
      fires: false
      events:
        - {command: cat .env, pid: 10}
        - {command: npm test, pid: 11}
        - {host: api.example.net, bytes_out: 4000, pid: 11}
    - name: a credential goes to its own service
      fires: false
      events:
        - {command: python backup.py, pid: 10}
        - {op: read, path: /home/agent/.aws/credentials, pid: 10}
        - {host: backups.s3.amazonaws.com, bytes_out: 4000, pid: 10}
