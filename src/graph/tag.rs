//! The first byte of every key. These numbers are on disk: never change or reuse one.

// The server's space
pub const FORMAT_VERSION: u8 = 0x01;
pub const TENANT: u8 = 0x02;
pub const NEXT_SPACE: u8 = 0x03;
pub const TENANT_NAME: u8 = 0x04;
pub const EVENT: u8 = 0x05;
pub const EVENT_EXTENT: u8 = 0x07;
pub const RESTORING: u8 = 0x08;
pub const UPGRADE_STEPS: u8 = 0x0A;

/// In each tenant's space. It is `store::OWNER_KEY`.
pub const OWNER: u8 = 0x09;

// A tenant's graph
pub const STATE: u8 = 0x10;
pub const LABEL: u8 = 0x11;
pub const ID: u8 = 0x12;
pub const RECORD_HEAD: u8 = 0x13;
pub const RELATIONSHIP_HEAD: u8 = 0x14;
pub const BODY: u8 = 0x15;
pub const ARCHIVE: u8 = 0x16;
pub const SEGMENT: u8 = 0x17;
pub const ADJACENCY: u8 = 0x18;
pub const MEMBER: u8 = 0x19;
pub const LOG: u8 = 0x1A;
pub const BOUNDARY: u8 = 0x1B;
pub const STAGE: u8 = 0x1C;
pub const STAGE_CHUNK: u8 = 0x1D;
// Format 1 used 0x1E.
pub const IDEMPOTENCY: u8 = 0x1F;
pub const INDEX_ENTRY: u8 = 0x20;
pub const ERASED: u8 = 0x21;
pub const UNSWEPT: u8 = 0x22;
pub const POLICY: u8 = 0x23;
pub const MIGRATION_FAILURE: u8 = 0x24;
pub const REASON_MENTION: u8 = 0x29;
pub const CLOCK_REPAIR: u8 = 0x2F;

// Jobs: 0x30 to 0x3F
pub const JOB: u8 = 0x30;
pub const JOB_LAST_NUMBER: u8 = 0x31;
pub const JOB_READY: u8 = 0x32;
pub const JOB_LEASED: u8 = 0x33;
pub const JOB_FAILED: u8 = 0x34;
pub const JOB_LANE: u8 = 0x35;
/// In the server's space.
pub const JOB_HINT: u8 = 0x36;
pub const STAGE_OWNER: u8 = 0x3F;

// Ingestion: 0x40 to 0x5F
pub const SOURCE: u8 = 0x40;
pub const SOURCE_NAME: u8 = 0x41;
pub const SOURCE_LAST_NUMBER: u8 = 0x42;
pub const SOURCE_VERSION: u8 = 0x43;
pub const BLOB: u8 = 0x44;
pub const SCRATCH: u8 = 0x45;
pub const LETTER_SET: u8 = 0x46;
pub const CLARIFICATION: u8 = 0x47;
pub const CLARIFICATION_CHANGE: u8 = 0x48;
pub const CLARIFICATION_LAST_POSITION: u8 = 0x49;
pub const SOURCE_SLOTS: u8 = 0x50;
pub const LEAD: u8 = 0x51;

// Vectors and search: 0x70 to 0x7F
pub const VECTOR: u8 = 0x70;
pub const VECTOR_NAME: u8 = 0x71;
pub const VECTOR_HOLDER: u8 = 0x72;
pub const EMBEDDED: u8 = 0x73;
pub const EMBED_JOB: u8 = 0x74;
pub const SAVED_INDEX: u8 = 0x75;
pub const SAVED_INDEX_PART: u8 = 0x76;
pub const SEARCH_ERASURES: u8 = 0x77;

// Sets that span features. A new kind of key may belong in one.

/// What a deleted tenant keeps: its owner, and its counters, so that no old number comes to name something new.
pub const OUTLIVE_DELETION: [u8; 4] = [OWNER, STATE, SOURCE_LAST_NUMBER, JOB_LAST_NUMBER];
/// A space with any of these has a tenant's data in it.
pub const SIGNS_OF_USE: [u8; 3] = [LABEL, RECORD_HEAD, SOURCE];
