title: Change to a file that cannot be kept for undo
id: 2c9e41b7-7d35-4a68-b0f2-e5a8d3c61f94
name: file-not-kept
description: Under `haltline run`, a file is kept before it is destroyed. Here that failed, so the loss would be final.
level: medium
tags: [attack.impact, attack.t1485]
logsource: {product: haltline, category: file_access}
detection:
  lost: {not_kept|re: '.'}  # `exists` cannot be indexed, and would have every file event matched
  condition: lost
haltline:
  action: ask
  reason: "{actor} would make a change that cannot be undone: {not_kept}"
  triage: Copy what matters, or free some space, before you allow it. The answer covers the rest of the command.
  fold: [tree]
  tests:
    - name: the store is full
      fires: true
      event: {op: delete, path: /home/agent/video.mp4, gated: true, outcome: pending, not_kept: the disk is full}
    - {name: it was kept, fires: false, event: {op: delete, path: /home/agent/video.mp4, gated: true}}
