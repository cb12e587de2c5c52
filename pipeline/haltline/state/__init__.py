"""What roles share through Kafka and the store: sessions, tokens, incidents, approvals and holds."""
