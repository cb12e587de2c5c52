title: Package publication
id: af981611-4bf4-43cd-9385-d5a14e4cda4c
name: publish-package
level: high
tags: [attack.initial-access, attack.t1195.002]
logsource: {product: haltline, category: command_effect}
detection:
  publishes: {effect: publish}
  condition: publishes
haltline:
  action: deny
  reason: "`{step}` publishes a package, which this session's role does not allow"
  triage: If it ran, check what was published. Give release sessions a role with this command.
  tests:
    - {name: npm, fires: true, event: {command: npm test && npm publish --access public}}
    - {name: a dry run, fires: false, event: {command: cargo publish --dry-run}}
    - name: the role allows it
      fires: false
      session: {role: releaser}
      policy: {roles: {releaser: {allowed_commands: [npm publish]}}}
      event: {command: npm publish}
