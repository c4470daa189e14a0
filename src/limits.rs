//! Every limit that a caller can meet.

use std::time::Duration;

const MIB: usize = 1 << 20;

// Transport
pub const REQUEST_BYTES: usize = 16 * MIB;
pub const WORKER_REQUEST_BYTES: usize = 64 * MIB;
/// Stock gRPC clients refuse a message of 4 MiB.
pub const PAGE_BYTES: usize = 3 * MIB;
/// For the services that take no data: info, health and reflection.
pub const SMALL_REQUEST_BYTES: usize = 64 * 1024;
pub const CALLS_PER_CONNECTION: u32 = 4_096;
/// How much a peer may send ahead of its reader, on one call and on one connection.
pub const STREAM_WINDOW_BYTES: u32 = 2 * MIB as u32;
pub const CONNECTION_WINDOW_BYTES: u32 = 16 * MIB as u32;
pub const FRAME_BYTES: u32 = 256 * 1024;
/// A silent peer is pinged, and is dead if it does not answer in time.
pub const PING_INTERVAL: Duration = Duration::from_secs(30);
pub const PING_TIMEOUT: Duration = Duration::from_secs(20);
pub const UPLOAD_IDLE: Duration = Duration::from_secs(60);
pub const REQUEST_ID_BYTES: usize = 128;
/// Each of an error's message, pointer and guidance. Some clients break on trailers past 8 KiB.
pub const ERROR_TEXT_BYTES: usize = 1_000;
/// Calls that wait for a thread of the pool.
pub const WAITING_CALLS: usize = 16_384;
pub const WAITING_CALLS_PER_TENANT: usize = 2_048;
/// An HTTP/1 connection that has not sent a request's headers in this time is closed.
pub const HTTP_IDLE: Duration = Duration::from_secs(75);
/// A tool's result is about 10,000 tokens at most.
pub const MCP_RESULT_BYTES: usize = 32_000;
pub const MCP_DEFAULT_ROWS: usize = 20;
pub const MCP_PASSAGES: usize = 10;

// What clients can make the server hold
/// Fewer if three quarters of the descriptor limit are fewer. One on the Unix socket counts twice.
pub const CONNECTIONS: usize = 32_768;
/// A stranger is a connection that has never shown a good token.
pub const STRANGERS: usize = 1_024;
pub const CALLS_PER_STRANGER: usize = 128;
pub const STRANGER_IDLE: Duration = Duration::from_secs(10);
/// A reply of which the client takes nothing for this long is cut off.
pub const REPLY_STALL: Duration = Duration::from_secs(60);
/// Small replies up to this are not counted against their tenant.
pub const UNREAD_BYTES_PER_CONNECTION: usize = 64 * 1024;
pub const UNREAD_BYTES_PER_TENANT: usize = 64 * MIB;
pub const UNREAD_BYTES: usize = 256 * MIB;
/// Of requests whose bodies are still arriving.
pub const UNFINISHED_BYTES_PER_TENANT: usize = 256 * MIB;
pub const UNFINISHED_BYTES: usize = 512 * MIB;

// Writes
pub const WRITES_PER_CALL: usize = 10_000;
pub const PROPERTIES_BYTES: usize = MIB;
pub const JSON_DEPTH: usize = 64;
/// Zeros before the first other digit do not count, nor do those that end a number with a fraction or an exponent.
pub const NUMBER_DIGITS: usize = 38;
pub const LABELS_PER_RECORD: usize = 16;
pub const NAME_BYTES: usize = 255;
pub const ACTOR_BYTES: usize = telha_contracts::token::SUBJECT_BYTES;
pub const REASON_BYTES: usize = 2_000;
/// Patches and deletes can write far more than their request holds.
pub const COMMIT_BYTES: usize = 256 * MIB;
pub const LABELS_PER_REVERT: usize = 256;
pub const INDEX_ENTRIES_PER_CALL: usize = 2_000_000;
/// Further stops of patches are not listed.
pub const STOPS_PER_REPLY: usize = 500;
/// Of the versions that a batch returns.
pub const WRITTEN_BYTES: usize = 2 * MIB;

// Queries
pub const QUERY_BYTES: usize = MIB;
pub const DEFAULT_PAGE_ROWS: usize = 100;
pub const PAGE_ROWS: usize = 10_000;
pub const HOPS: usize = 8;
pub const WALKS_PER_QUERY: usize = 16;
pub const DEFAULT_WALK_ROWS: usize = 1_000;
pub const PATH_BYTES: usize = 1_024;
/// A number in a path is both a position and a key, so each one can double the ways to go.
pub const NUMBERS_PER_PATH: usize = 8;
/// Of all its paths together.
pub const STEPS_PER_SELECT: usize = 32_768;
/// For each of `orderBy`, `groupBy` and `metrics`.
pub const FIELDS_PER_CLAUSE: usize = 64;
pub const PATTERNS_PER_QUERY: usize = 32;
pub const PATTERN_BYTES: usize = 8_192;
pub const COMPILED_PATTERN_BYTES: usize = 2 * MIB;
pub const FIELDS_PER_INDEX: usize = 8;
pub const INDEXES_PER_LABEL: usize = 32;
pub const FIELDS_DESCRIBED_PER_LABEL: usize = 1_000;
pub const IDS_LISTED_PER_COMMIT: usize = 10;

// Search
pub const VECTORS_PER_RECORD: usize = 16;
pub const VECTOR_DIMENSIONS: usize = 4_096;
/// What one query may search for, and how much of a record's text is embedded. A token is at least a
/// byte, and OpenAI's API takes 8,192 of them in one input.
pub const SEARCH_TEXT_BYTES: usize = 8_000;
/// A longer word is cut.
pub const WORD_BYTES: usize = 128;
/// The labels whose indexes one query searches.
pub const INDEXES_PER_SEARCH: usize = 64;

// Policies
/// A schema, or the steps of a migration.
pub const SCHEMA_BYTES: usize = 256 * 1024;
/// Both with every reference written out.
pub const SCHEMA_VALUES: usize = 20_000;
pub const SCHEMA_DEPTH: usize = 128;
pub const PATTERNS_PER_SCHEMA: usize = 128;
/// What a server keeps compiled, for all tenants. One that lies unused for a whole period is dropped.
pub const COMPILED_POLICIES_BYTES: usize = 128 * MIB;
pub const COMPILED_POLICY_IDLE: Duration = Duration::from_secs(900);
pub const STEPS_PER_MIGRATION: usize = 256;
pub const EXAMPLES_PER_REPORT: usize = 100;

// Jobs
/// Also the most that one heartbeat extends.
pub const LEASES_PER_STREAM: usize = 1_000;
pub const FORMATS_PER_STREAM: usize = 256;
/// Such as the versions of one source that wait to be ingested.
pub const JOBS_PER_LANE: usize = 1000;
/// A longer reason is cut.
pub const FAILURE_REASON_BYTES: usize = 4096;

// Ingestion
pub const SOURCE_BYTES: usize = 1024 * MIB;
/// One byte of a source can decode to three.
pub const SOURCE_TEXT_BYTES: usize = 3 * SOURCE_BYTES;
pub const FORMAT_BYTES: usize = 64;
pub const OPTIONS_BYTES: usize = 64 * 1024;
/// A larger source is left out of its job's payload.
pub const INLINE_CONTENT_BYTES: usize = 256 * 1024;
/// Different ones, in one source version. Each takes about 15 bytes of memory while it is submitted.
pub const ROWS_WITHOUT_ID: usize = 20_000_000;
pub const QUESTIONS_PER_VERSION: usize = 1_000;
/// Their wording, options and rankings.
pub const QUESTIONS_BYTES: usize = MIB;
pub const DEAD_LETTER_TEXT_BYTES: usize = 4096;

// Watches
/// A watcher that takes nothing for this long while messages wait is cut off.
pub const WATCH_STALL: Duration = Duration::from_secs(30);
/// A watch with nothing to say sends its position at least this often.
pub const WATCH_QUIET: Duration = Duration::from_secs(10);
pub const LABELS_PER_WATCH: usize = 256;
pub const TRAFFIC_INTERVAL: Duration = Duration::from_millis(250);
/// How many intervals a watcher of traffic may fall behind.
pub const TRAFFIC_INTERVALS_KEPT: usize = 8;

// Access
pub const ACCESS_KEYS_PER_TENANT: usize = 500;
pub const ACCESS_KEY_NAME_BYTES: usize = 64;
/// A server that has not read for this long which keys are revoked serves none that could be.
pub const ACCESS_TRUSTED_FOR: Duration = Duration::from_secs(4);

// Operations
pub const EVENTS_KEPT: usize = 100_000;
pub const SETTINGS_BYTES: usize = MIB;
pub const TENANT_PROBLEMS_LISTED: usize = 100;
/// How far a tenant's last commit may be ahead of the clock before status warns, and before calls are refused.
pub const CLOCK_LEAD_WARNED_MICROS: i64 = 5 * 60 * 1_000_000;
pub const CLOCK_LEAD_REFUSED_MICROS: i64 = 24 * 60 * 60 * 1_000_000;

// Built-in formats
/// A row as it stands in the file. Its properties have their own, lower limit.
pub const ROW_BYTES: usize = 8 * MIB;
/// A workbook's parts, unpacked. They are several times as long as its cells.
pub const WORKBOOK_BYTES: usize = 3 * SOURCE_BYTES;
/// For the process that reads one workbook or Parquet file.
pub const CONVERSION_MEMORY_BYTES: u64 = 1024 * MIB as u64;
pub const CONVERSION_SECONDS: u64 = 600;
pub const COLUMNS: usize = 16_384;
pub const COLUMN_NAME_BYTES: usize = 1024;

// Submissions
pub const SPANS_PER_SUBMISSION: usize = 100_000;
pub const SPANS_PER_RECORD: usize = 1_000;
pub const LOCATOR_BYTES: usize = 1024;
/// An entry of Compare holds two whole versions and their differences, and must fit one message.
pub const LOCATORS_PER_RECORD_BYTES: usize = 256 * 1024;
pub const STATS_BYTES: usize = 64 * 1024;
pub const SYNC_PAYLOAD_BYTES: usize = MIB;
/// A question, or the reason why a row was set aside.
pub const SENTENCE_BYTES: usize = 2000;
/// A row's record and its links.
pub const IDS_PER_ROW: usize = 64;
pub const AMBIGUITIES_PER_SUBMISSION: usize = 1_000;
pub const CHOICES_PER_QUESTION: usize = 16;
pub const PEOPLE_PER_QUESTION: usize = 64;

// Storage
pub const KEY_BYTES: usize = 500;
/// The versions of one id that a source's erasure must renumber. One write holds less than 2 GiB.
pub const HISTORY_MOVED_BYTES: usize = 2000 * MIB;
