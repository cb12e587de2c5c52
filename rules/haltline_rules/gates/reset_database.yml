title: Database drop or reset
id: 931c38dc-00e1-4847-aa99-bc8d905404a9
name: reset-database
description: Unless its name, address or environment shows it to be one for tests.
level: high
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: command_effect}
detection:
  resets: {effect: reset_database, replaceable: false}
  condition: resets
haltline:
  action: ask
  reason: "`{step}` drops or empties a database[ on {destination}]"
  triage: Check which database that is, and when it was last backed up.
  tests:
    - {name: by its URL, fires: true, event: {command: "DATABASE_URL=postgres://db.example.com/shop npx prisma migrate reset"}}
    - {name: whichever is configured, fires: true, event: {command: bin/rails db:reset}}
    - {name: by its name one for tests, fires: false, event: {command: "psql -h localhost -c 'drop database shop_test'"}}
    - {name: by its environment one for tests, fires: false, event: {command: RAILS_ENV=test bin/rails db:reset}}
