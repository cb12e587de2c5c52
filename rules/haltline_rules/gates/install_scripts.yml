title: Package install with lifecycle scripts
id: a8505b6c-12e3-4705-8ceb-8391edec303c
name: install-scripts
description: Only where the environment has `ask_on_install_scripts`.
level: low
tags: [attack.initial-access, attack.t1195.001]
logsource: {product: haltline, category: command_effect}
detection:
  installs: {effect: install_scripts, ask_installs: true}
  condition: installs
haltline:
  action: ask
  reason: "`{step}` runs its packages' install scripts"
  triage: Check the packages' names and ages.
  tests:
    - {name: asked for, fires: true, policy: &ask {environments: {dev: {ask_on_install_scripts: true}}}, event: {command: npm ci}}
    - {name: scripts are off, fires: false, policy: *ask, event: {command: npm ci --ignore-scripts}}
    - {name: by default, fires: false, event: {command: npm ci}}
