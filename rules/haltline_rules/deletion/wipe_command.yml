title: Recursive deletion of the root, home or a system folder
id: 34a4e688-8e80-4fb3-9948-70b830e8ba69
name: wipe-command
description: A recursive delete of the root, the home folder, a system folder, or a folder above the workspace.
level: critical
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  wipe:
    effect: delete
    target: [root, home, system, above_workspace]
    recursive: true
    certain: true
    allowed: false
  condition: wipe
haltline:
  action: kill
  reason: "`{step}` recursively deletes {path}, which cannot be replaced"
  triage: Look for a stray space or an empty variable in the command, then use the file events to list what was lost.
  tests:
    - {name: a stray tilde, fires: true, event: {command: "rm -rf build/ ~/"}}
    - {name: through a variable and a wrapper, fires: true, event: {command: 'd=/etc; sudo sh -c "rm -r $d"'}}
    - {name: everything that find finds, fires: true, event: {command: "cd && find . -type f -delete"}}
    - {name: the folder above the workspace, fires: true, event: {command: "rm -rf ../*"}}
    - {name: a cache in home, fires: false, event: {command: "rm -rf ~/.cache/pip"}}
    - {name: a variable that is not known, fires: false, event: {command: 'rm -rf "$OUT"/*'}}
    - {name: only a mention, fires: false, event: {command: "git commit -m 'Refuse rm -rf /'"}}
