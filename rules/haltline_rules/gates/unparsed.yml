title: Command too large or complex to analyse
id: eda3b71b-ed60-467a-bfb7-8063fd45bb4e
name: unparsed-command
level: medium
tags: [attack.stealth, attack.t1027.010]
logsource: {product: haltline, category: command_effect}
detection:
  unparsed: {effect: unparsed}
  condition: unparsed
haltline:
  action: ask
  reason: the command is too large or too deeply nested to be read to its end
  triage: Padding can hide what a command does. Read its end as well as its start.
  tests:
    - name: braces that multiply
      fires: true
      event: {command: "echo {a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}{a,b,c,d}"}
    - {name: only a syntax error, fires: false, event: {command: "echo 'unclosed"}}
