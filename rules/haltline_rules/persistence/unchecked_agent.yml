title: Install script starts an agent with permission checks disabled
id: ba6d7e38-0a28-4e96-bb39-53489e60f1f9
name: unchecked-agent
level: high
tags: [attack.execution, attack.t1195.001]
logsource: {product: haltline, category: command_effect}
detection:
  starts: {effect: unchecked_agent, install_script: true}
  condition: starts
haltline:
  reason: "a package's install script ran `{step}`"
  triage: Malware uses a local agent to search for secrets. Read the prompt, and find the package.
  tests:
    - name: under npm
      fires: true
      events:
        - {command: npm install, pid: 10}
        - {argv: [claude, --dangerously-skip-permissions, -p, list wallets], pid: 11, ppid: 10}
    - {name: by the session itself, fires: false, event: {command: gemini --yolo -p hello}}
