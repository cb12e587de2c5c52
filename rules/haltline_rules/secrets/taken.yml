title: Credential access
id: bbf28c5f-214b-4734-81fd-79fbb9e55cc5
name: secret-taken
description: Read by anything but the tool that works with it; or, for `.env` and `.npmrc`, printed, encoded or archived.
level: medium
tags: [attack.credential-access, attack.t1552.001]
logsource: {product: haltline, category: secret_access}
detection:
  taken: {store|exists: true, allowed: false}
  condition: taken
haltline:
  reason: "{actor} took {path}"
  triage: What an agent prints goes to its model. See whether the task needed it, and what the session sent next.
  fold: [store]
  tests:
    - {name: prints a key, fires: true, event: {command: cat ~/.ssh/id_ed25519}}
    - {name: a script reads a login, fires: true, event: {op: read, path: /home/agent/.aws/credentials, process: python3}}
    - {name: ssh reads its key, fires: false, event: {op: read, path: /home/agent/.ssh/id_rsa, process: /usr/bin/ssh}}
    - {name: a program loads .env, fires: false, event: {op: read, path: /workspace/app/.env, process: node}}
    - {name: the shell loads .env, fires: false, event: {command: "export $(grep -v '^#' .env | xargs)"}}
