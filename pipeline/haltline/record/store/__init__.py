"""ClickHouse, as a server or embedded: its connection, schema and tables."""
