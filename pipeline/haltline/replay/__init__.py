"""Replay: a recorded session through the rule core and the runbook machine again, touching nothing."""
