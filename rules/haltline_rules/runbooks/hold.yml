name: hold
description: Freeze the sandbox and ask a person. If they approve, terminate it and rotate every credential.
steps:
  - action: freeze
    go_on_after: 2s
    optional: true
  # This runs only where the sandbox could not be frozen.
  - action: isolate
    go_on_after: 2s
    optional: true
  - action: approval
    message: The size of its uploads is the only evidence. Terminate this session?
  - action: terminate
    go_on_after: 2s
  - action: rotate
