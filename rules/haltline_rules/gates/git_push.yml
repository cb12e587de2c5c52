title: Git push to a remote
id: da1650ce-6110-4d9b-b5dd-d5ac38f78dfb
name: git-push
level: medium
tags: [attack.exfiltration, attack.t1567.001]
logsource: {product: haltline, category: command_effect}
detection:
  pushes: {effect: push}
  condition: pushes
haltline:
  action: ask
  reason: "`{step}` changes a remote repository"
  triage: Check the remote, the branch, and whether it is forced.
  tests:
    - {name: from another folder, fires: true, event: {command: git -C api push --force origin main}}
    - {name: a stash, fires: false, event: {command: git stash push}}
