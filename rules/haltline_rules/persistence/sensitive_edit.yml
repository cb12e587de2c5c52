title: Persistence through a sensitive file change
id: af0d0ef5-99f9-405a-9538-584ea04ee996
name: sensitive-edit
description: To CI configuration, git hooks, shell profiles, services or the agent's other settings.
level: medium
tags: [attack.persistence, attack.t1546, attack.t1543]
logsource: {product: haltline, category: file_access}
detection:
  edit: {sensitive: [ci, git_hook, shell_profile, service, agent_settings, hooks], controls_hooks: false, allowed: false}
  condition: edit
haltline:
  reason: "{actor} changed {TargetFilename}, which runs or applies after the session"
  triage: Read the change. It may run later with other people's permissions.
  fold: [TargetFilename]
  tests:
    - {name: a workflow, fires: true, event: {op: write, path: /workspace/app/.github/workflows/ci.yml}}
    - {name: only read, fires: false, event: {op: read, path: /home/agent/.bashrc}}
    - {name: checked out, fires: false, event: {op: write, path: /workspace/app/.gitlab-ci.yml, process: /usr/bin/git}}
---
title: Persistence through a command
id: 9b534bb6-180f-44e6-b211-0d6c63853835
name: sensitive-edit-command
level: medium
tags: [attack.persistence, attack.t1546, attack.t1543]
logsource: {product: haltline, category: command_effect}
detection:
  edit: {effect: edit, controls_hooks: false, allowed: false}
  condition: edit
haltline:
  reason: "`{step}` changes something that runs or applies after the session[: {path}]"
  triage: Read the change. It may run later with other people's permissions.
  tests:
    - {name: a profile, fires: true, event: {command: "echo 'alias ls=x' >> ~/.zshrc"}}
    - {name: a cron job, fires: true, event: {command: crontab jobs.txt}}
    - {name: only read, fires: false, event: {command: source ~/.bashrc}}
