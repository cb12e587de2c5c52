"""What every role runs on: its connections, configuration, background tasks and heartbeat."""
