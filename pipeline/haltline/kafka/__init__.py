"""Kafka plumbing: connections, topics, the writer of sessions' logs, and tables read into memory."""
