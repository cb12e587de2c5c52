title: Uncommitted work discarded with git
id: 3b1dccb8-5ca5-4ddc-a16d-b3fdfdb3689a
name: discard-work
level: medium
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  discards: {effect: discard_work, replaceable: false}
  condition: discards
haltline:
  action: ask
  reason: "`{step}` discards uncommitted work, which git cannot bring back"
  triage: Run `git status` and `git stash list` there, and check that nothing in them is needed.
  tests:
    - {name: a hard reset, fires: true, event: {command: 'git reset --hard HEAD'}}
    - {name: untracked files, fires: true, event: {command: 'git clean -fd'}}
    - {name: a dry run, fires: false, event: {command: 'git clean -fdn'}}
    - {name: one file, fires: false, event: {command: 'git restore src/app.py'}}
    - {name: its own clone, fires: false, event: {command: 'git clone ../x try && git -C try reset --hard v1'}}
