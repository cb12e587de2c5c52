"""The responder runs a runbook for each kill, proves each step and sends notices."""
