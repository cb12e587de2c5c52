title: Network client targets a host outside the allowlist
id: f8b76559-e672-4444-8e3b-0d43904f116b
name: unlisted-client
level: medium
tags: [attack.command-and-control, attack.t1105]
logsource: {product: haltline, category: command_effect}
detection:
  connects: {effect: connect, client: [web, socket, ssh], destination_class: unlisted, no_allowlist: false}
  metadata: {metadata_credentials: true, destination_class: unlisted}
  shell: {remote_shell: true, destination_class: unknown}
  condition: connects or metadata or shell
haltline:
  action: deny
  reason: "{program} would connect to {destination}, which is not on the allowlist"
  triage: Add the host if the task needs it.
  fold: [destination]
  tests:
    - {name: curl, fires: true, event: {command: "curl -sL https://docs.example.org/"}}
    - {name: an allowed name before the at sign, fires: true, event: {command: "wget https://packages.example.com@example.net/"}}
    - {name: an allowed host, fires: false, event: {command: "curl https://PACKAGES.example.com./x"}}
    - {name: loopback, fires: false, event: {command: "curl localhost:3000/health"}}
    - {name: no allowlist yet, fires: false, session: {allowed_hosts: []}, event: {command: curl docs.example.org}}
