"""How soon the runner's events are sent."""

from haltline.sensor.run import outbox as module
from haltline.sensor.run.outbox import Outbox


def pause_after(outbox, event):
    outbox.acknowledge(len(outbox.unsent()), halt=False)
    outbox._pause = module._HEARTBEAT_SECONDS
    outbox.emit(event)
    return outbox._pause


def test_a_builds_executions_are_gathered_and_a_secret_among_them_is_not(monkeypatch):
    now = 100.0
    monkeypatch.setattr(module.time, "monotonic", lambda: now)
    outbox, command = Outbox("s"), {"type": "command", "argv": ["cc"]}
    pauses = [pause_after(outbox, command) for _ in range(25)]
    assert pauses == [module._PROMPT_SECONDS] * 19 + [module._ROUTINE_SECONDS] * 6
    for urgent in ({"type": "file", "op": "read"}, {"type": "network"}, {"type": "dns"}):
        assert pause_after(outbox, urgent) == module._PROMPT_SECONDS
    now += 2
    assert pause_after(outbox, command) == module._PROMPT_SECONDS
