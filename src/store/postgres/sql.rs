//! All the SQL. Each statement on entries names one space, as `$1`, so Citus sends it to one shard.

/// Servers that start together take turns. The lock's number spells "telha".
///
/// A server of format 1 looks at the format only as it starts. Its new rows get the column's default, so the
/// constraint refuses each of its writes, and the constraint's name is what its log then says.
pub const CREATE_TABLES: &str = r#"
    DO $$ BEGIN
        PERFORM pg_advisory_xact_lock(499917809761);
        IF to_regclass('telha_entries') IS NULL THEN
            CREATE TABLE telha_entries (
                space integer NOT NULL,
                key bytea NOT NULL,
                value bytea NOT NULL,
                PRIMARY KEY (space, key)
            );
        END IF;
        IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'telha_entries'::regclass AND attname = 'format') THEN
            ALTER TABLE telha_entries ADD COLUMN format smallint NOT NULL DEFAULT 2;
            ALTER TABLE telha_entries ALTER COLUMN format SET DEFAULT 1;
            ALTER TABLE telha_entries
                ADD CONSTRAINT "a newer Telha has upgraded this store" CHECK (format >= 2) NOT VALID;
        END IF;
        IF to_regclass('telha_lineage') IS NULL THEN
            CREATE UNLOGGED TABLE telha_lineage (one boolean PRIMARY KEY, lineage bigint NOT NULL);
        END IF;
        IF EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
            IF NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'telha_entries'::regclass) THEN
                PERFORM create_distributed_table('telha_entries', 'space');
            END IF;
        END IF;
    END $$"#;

/// A server that has been running must not make a new store where one is being loaded.
pub const REQUIRE_STORE: &str = "
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM telha_entries WHERE space = 0) THEN
            RAISE 'telha_entries is empty; load it, or restart the server to begin a new store';
        END IF;
    END $$";

/// The primary key is the right way to every row, whatever the statistics say, so one plan will do.
/// Citus, though, needs the space's value to plan.
pub const SET_UP_SESSION: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET max_parallel_workers_per_gather = 0;
    SELECT set_config('plan_cache_mode', 'force_generic_plan', false)
        WHERE NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus');
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The channel is named after the table, since stores in different schemas may share a database.
pub const LISTEN: &str = "
    SET synchronous_commit = off;
    DO $$ BEGIN EXECUTE 'LISTEN telha_' || 'telha_entries'::regclass::oid; END $$";

/// One batch of a scan: at most `$4` rows, ending with the one that takes its values to `$5` bytes.
macro_rules! scan {
    ($order:literal) => {
        concat!(
            "SELECT key, value FROM (
                SELECT key, value, sum(octet_length(value)) OVER (ORDER BY key ",
            $order,
            " ROWS UNBOUNDED PRECEDING) AS bytes
                FROM telha_entries WHERE space = $1 AND key >= $2 AND key < $3 ORDER BY key ",
            $order,
            " LIMIT $4
            ) batch WHERE bytes - octet_length(value) < $5 ORDER BY key ",
            $order
        )
    };
}

macro_rules! scan_many {
    ($order:literal) => {
        concat!(
            "SELECT found.key, found.value, scan.number
            FROM unnest($2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[]) AS scan (low, high, most, number),
            LATERAL (
                SELECT key, value FROM telha_entries WHERE space = $1 AND key >= scan.low AND key < scan.high
                ORDER BY key ",
            $order,
            " LIMIT scan.most
            ) found"
        )
    };
}

macro_rules! statements {
    ($($(#[$comment:meta])* $name:ident = $text:expr,)*) => {
        /// The statements that every connection prepares.
        #[derive(Clone, Copy)]
        pub enum Sql { $($(#[$comment])* $name,)* }

        /// In the order of [`Sql`].
        pub const TEXTS: &[&str] = &[$($text,)*];
    };
}

statements! {
    BeginRead = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    /// Each statement must see what the last holder of the lock committed.
    BeginWrite = "BEGIN ISOLATION LEVEL READ COMMITTED",
    /// A server that freezes or is cut off loses the lock.
    LimitIdleTime = "SET LOCAL idle_in_transaction_session_timeout = '15s'",
    /// A space's head row has the empty key. This makes it, or locks it without changing it.
    LockSpace = "INSERT INTO telha_entries VALUES ($1, '', '', 2)
        ON CONFLICT (space, key) DO UPDATE SET value = excluded.value WHERE false",
    Commit = "COMMIT",
    Rollback = "ROLLBACK",
    Get = "SELECT key, value FROM telha_entries WHERE space = $1 AND key = ANY($2)",
    Scan = scan!("ASC"),
    ScanBack = scan!("DESC"),
    ScanMany = scan_many!("ASC"),
    ScanManyBack = scan_many!("DESC"),
    /// Joining the head row lets Citus hand the statement to the shard whole, and commit in one phase.
    Put = "INSERT INTO telha_entries SELECT head.space, put.key, put.value, 2
        FROM telha_entries head, unnest($2::bytea[], $3::bytea[]) AS put (key, value)
        WHERE head.space = $1 AND head.key = ''
        ON CONFLICT (space, key) DO UPDATE SET value = excluded.value, format = excluded.format",
    Delete = "DELETE FROM telha_entries WHERE space = $1 AND key = ANY($2)",
    /// Under Citus the rows lie on other nodes, and are not counted.
    Size = "SELECT pg_total_relation_size('telha_entries')",
    BeginLineage = "INSERT INTO telha_lineage VALUES (true, $1) ON CONFLICT DO NOTHING",
    /// A dump carries the lineage's row along, but its table gets another oid.
    Identity = "SELECT (SELECT lineage FROM telha_lineage) # 'telha_lineage'::regclass::oid::bigint,
        extract(epoch FROM pg_postmaster_start_time())::text, pg_relation_filenode('telha_entries')",
    Notify = "SELECT pg_notify('telha_' || 'telha_entries'::regclass::oid, $1)",
}
