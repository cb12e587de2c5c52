-- The name that the session's own DNS answers gave to a connection's address. It is derived, and so is not hashed.
ALTER TABLE {database}.records ADD COLUMN IF NOT EXISTS resolved_host LowCardinality(String) AFTER stored;

-- Rows that are already stored keep the value that they have.
ALTER TABLE {database}.records MODIFY COLUMN host LowCardinality(String) MATERIALIZED trimRight(lower(multiIf(
    type = 'dns', JSONExtractString(stored, 'event', 'query'),
    type = 'network', coalesce(
        nullIf(JSONExtractString(stored, 'event', 'host'), ''),
        nullIf(toString(resolved_host), ''),
        domainRFC(JSONExtractString(stored, 'event', 'url'))),
    '')), '.');
