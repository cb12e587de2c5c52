"""The audit record: redaction, evidence, the store and its queries. `roles.recorder` writes it."""
