-- Every statement must be safe to run twice: a crash can come between it and the note that it ran.

-- A redelivered record has the same key and partition as its twin. Readers drop it until a merge does.
CREATE TABLE IF NOT EXISTS {database}.records
(
    tenant LowCardinality(String),
    uid LowCardinality(String),
    seq UInt64 CODEC(Delta, LZ4),
    region LowCardinality(String),
    session_id LowCardinality(String),
    correlation_id LowCardinality(String),
    approved_by LowCardinality(String),
    received_us Int64 CODEC(Delta, LZ4),
    time_us Int64 CODEC(Delta, LZ4),
    type LowCardinality(String),
    event_id String,
    caused_by Nullable(String),
    config LowCardinality(String),
    prev FixedString(32) CODEC(NONE),
    hash FixedString(32) CODEC(NONE),
    stored String CODEC(ZSTD(1)),
    written_us Int64 DEFAULT toUnixTimestamp64Micro(now64(6)) CODEC(Delta, LZ4),

    -- Copies of what is searched for, so that a search need not read `stored`.
    command String MATERIALIZED if(type != 'command', '', coalesce(
        nullIf(JSONExtractString(stored, 'event', 'command'), ''),
        arrayStringConcat(JSONExtract(stored, 'event', 'argv', 'Array(String)'), ' '))),
    op LowCardinality(String) MATERIALIZED if(type = 'file', JSONExtractString(stored, 'event', 'op'), ''),
    outcome LowCardinality(String) MATERIALIZED if(position(stored, '"outcome"') = 0, 'done',
        coalesce(nullIf(JSONExtractString(stored, 'event', 'outcome'), ''), 'done')),
    path String MATERIALIZED if(type = 'file', JSONExtractString(stored, 'event', 'path'), ''),
    new_path String MATERIALIZED if(type = 'file', JSONExtractString(stored, 'event', 'new_path'), ''),
    host LowCardinality(String) MATERIALIZED trimRight(lower(multiIf(
        type = 'dns', JSONExtractString(stored, 'event', 'query'),
        type = 'network', coalesce(
            nullIf(JSONExtractString(stored, 'event', 'host'), ''),
            domainRFC(JSONExtractString(stored, 'event', 'url'))),
        '')), '.'),
    ip LowCardinality(String) MATERIALIZED if(type = 'network', lower(JSONExtractString(stored, 'event', 'ip')), ''),
    secrets Array(String) MATERIALIZED arrayDistinct(extractAll(stored, '\\[REDACTED:[^:\\]]+:([0-9a-f]{12})\\]')),
    -- Findings and registrations are rare and are read across sessions, so they get a column to themselves.
    summary String MATERIALIZED if(type IN ('finding', 'session.start'), JSONExtractRaw(stored, 'event'), ''),

    INDEX by_uid uid TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_path path TYPE ngrambf_v1(5, 16384, 2, 0) GRANULARITY 1,
    INDEX by_new_path new_path TYPE ngrambf_v1(5, 4096, 2, 0) GRANULARITY 1,
    INDEX by_secret secrets TYPE bloom_filter(0.001) GRANULARITY 1
)
ENGINE = ReplacingMergeTree
PARTITION BY (region, toDate(intDiv(received_us, 1000000), 'UTC'))
ORDER BY (tenant, uid, seq)
-- Kafka's copy is deleted once a record is here, so an insert must survive a power cut. With that, replaced parts
-- are of no use, and expired or erased rows would linger in them.
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 1,
    cleanup_delay_period = 1, cleanup_delay_period_random_add = 1, max_cleanup_delay_period = 5,
    merge_max_block_size_bytes = 4194304;

-- The latest signed document of each kind for each session. They outlive its records, and name nobody.
CREATE TABLE IF NOT EXISTS {database}.proofs
(
    uid String,
    type LowCardinality(String),
    tenant LowCardinality(String),
    region LowCardinality(String),
    seq UInt64,
    document String CODEC(ZSTD(1)),
    written_us Int64 DEFAULT toUnixTimestamp64Micro(now64(6)),
    INDEX by_written written_us TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(seq)
PARTITION BY region
ORDER BY (uid, type)
SETTINGS index_granularity = 512, fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    old_parts_lifetime = 1, cleanup_delay_period = 1, cleanup_delay_period_random_add = 1, max_cleanup_delay_period = 5;
