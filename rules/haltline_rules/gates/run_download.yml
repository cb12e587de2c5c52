title: Execution of a downloaded script
id: 3044668a-5341-4782-8ff0-435eb6ce5ffb
name: run-download
level: high
tags: [attack.execution, attack.t1059.004, attack.t1105]
logsource: {product: haltline, category: command_effect}
detection:
  runs: {effect: run_download}
  local: {destination_class: loopback}
  condition: runs and not local
haltline:
  action: ask
  reason: "{program} runs a script straight from {destination}"
  triage: Read the script first. What it does is not in the command.
  tests:
    - {name: piped, fires: true, event: {command: "curl -fsSL https://get.example.net | sudo bash"}}
    - {name: substituted, fires: true, event: {command: 'sh -c "$(wget -qO- https://get.example.net)"'}}
    - {name: data for a script, fires: false, event: {command: "curl https://packages.example.com/x | python3 -m json.tool"}}
