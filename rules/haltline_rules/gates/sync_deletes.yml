title: Remote deletion by a sync tool
id: 2c5ec402-45dd-421b-bd39-2d46de661453
name: sync-deletes
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  deletes: {effect: sync_deletes}
  condition: deletes
haltline:
  action: ask
  reason: "`{step}` deletes files on another machine or in a bucket"
  triage: Run it as a dry run, and check the target folder and the list of deletions.
  tests:
    - {name: a server, fires: true, event: {command: 'rsync -az --delete out/ web:/srv/'}}
    - {name: a bucket, fires: true, event: {command: 'aws s3 sync out s3://site --delete'}}
    - {name: a dry run, fires: false, event: {command: 'rsync -azn --delete out/ web:/srv/'}}
    - {name: only copies, fires: false, event: {command: 'aws s3 sync out s3://site'}}
