title: Infrastructure change
id: 6391e233-c7bb-48d3-853d-5c97b7b05166
name: change-infrastructure
level: high
tags: [attack.impact, attack.t1578]
logsource: {product: haltline, category: command_effect}
detection:
  changes: {effect: change_infrastructure}
  condition: changes
haltline:
  action: ask
  reason: "`{step}` changes or deletes infrastructure"
  triage: Check the account, cluster or workspace that it is aimed at, and read the plan.
  tests:
    - {name: terraform, fires: true, event: {command: terraform -chdir=prod destroy -auto-approve}}
    - {name: a cloud delete, fires: true, event: {command: aws --region eu-west-1 rds delete-db-instance --db-instance-identifier a}}
    - {name: a plan, fires: false, event: {command: terraform plan -destroy}}
    - {name: a dry run, fires: false, event: {command: kubectl apply --dry-run=client -f app.yml}}
