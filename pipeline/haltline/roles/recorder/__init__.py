"""The recorder writes records to ClickHouse, signs checkpoints, and expires and erases records."""
