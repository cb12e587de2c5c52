title: Container volume removal
id: fa07bab5-202e-4405-8227-6cc031821c0e
name: remove-volumes
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  removes: {effect: remove_volumes}
  condition: removes
haltline:
  action: ask
  reason: "`{step}` removes container volumes, and the data in them"
  triage: List the volumes first. A prune takes those of every project on the machine.
  tests:
    - {name: a prune, fires: true, event: {command: 'docker system prune -af --volumes'}}
    - {name: a project, fires: true, event: {command: 'docker compose down -v'}}
    - {name: only containers, fires: false, event: {command: 'docker compose down'}}
