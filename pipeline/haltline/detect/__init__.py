"""The rule core: events and state in, findings out, with no clock, socket or await.

Code outside this package imports only these modules, which `lint-imports` checks:

- `core`: `Judge`, which holds one session's state, and `Ruleset`, the compiled rules and policy.
- `rules`: the parts of a rule, and the log sources and fields that it may name.
- `gate`: the answers to pending events.
- `baseline`: what is usual for an agent.
- `analysis`: stateless analysis of commands, paths, hosts and canaries.

Only `core` and `rules` import pySigma, which is slow to load.
"""
