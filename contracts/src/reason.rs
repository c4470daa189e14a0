//! Why calls fail. One table gives each reason its slug, gRPC status, HTTP status and exit code.

use std::fmt;

use heck::ToShoutySnakeCase;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::headers;

macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ $name:ident = $number:literal, $slug:literal, $code:ident, $http:literal, $exit:literal;)+) => {
        /// Why a call failed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $($(#[doc = $doc])+ $name = $number,)+
        }

        impl Reason {
            pub const ALL: &'static [Self] = &[$(Self::$name),+];

            /// The stable name that travels in the `telha-reason` trailer.
            pub const fn slug(self) -> &'static str {
                match self { $(Self::$name => $slug,)+ }
            }

            pub const fn code(self) -> Code {
                match self { $(Self::$name => Code::$code,)+ }
            }

            pub const fn http_status(self) -> u16 {
                match self { $(Self::$name => $http,)+ }
            }

            /// What the command line exits with.
            pub const fn exit_code(self) -> u8 {
                match self { $(Self::$name => $exit,)+ }
            }

            /// The doc comment, a line at a time.
            pub const fn doc(self) -> &'static str {
                match self { $(Self::$name => concat!($($doc, "\n"),+),)+ }
            }
        }
    };
}

// Name = number in the exported enum, slug, gRPC status, HTTP status, exit code.
reasons! {
    /// The query or comparison breaks the grammar. The pointer shows where.
    QueryInvalid = 1, "query_invalid", InvalidArgument, 400, 2;
    /// The cursor is damaged, or belongs to another query or tenant.
    CursorInvalid = 2, "cursor_invalid", InvalidArgument, 400, 2;
    /// A field of the request is missing or malformed.
    InputInvalid = 3, "input_invalid", InvalidArgument, 400, 2;
    /// The write breaks the policy of a label or of a relationship type.
    PolicyViolation = 4, "policy_violation", InvalidArgument, 400, 2;
    /// A unary call came without a deadline.
    DeadlineRequired = 5, "deadline_required", InvalidArgument, 400, 2;
    /// The idempotency key was already used for a different request.
    IdempotencyMismatch = 6, "idempotency_mismatch", InvalidArgument, 400, 2;
    /// A worker's result is malformed, or does not suit its job.
    SubmissionInvalid = 7, "submission_invalid", InvalidArgument, 400, 2;
    /// Something is over a fixed limit. The message gives the value and the limit.
    LimitExceeded = 8, "limit_exceeded", InvalidArgument, 400, 2;
    /// The call carries no token.
    TokenMissing = 9, "token_missing", Unauthenticated, 401, 3;
    /// The token is malformed, no key of this server signed it, or its key was revoked or replaced.
    TokenInvalid = 10, "token_invalid", Unauthenticated, 401, 3;
    /// The token is too old or is dated in the future, or the access key has expired.
    TokenExpired = 11, "token_expired", Unauthenticated, 401, 3;
    /// The token's audience does not belong to this service.
    AudienceWrong = 12, "audience_wrong", Unauthenticated, 401, 3;
    /// The token is good, but has no authority for this operation.
    ScopeViolation = 13, "scope_violation", PermissionDenied, 403, 3;
    /// The tenant has nothing with that id or name.
    NotFound = 14, "not_found", NotFound, 404, 4;
    /// The id or name is taken.
    AlreadyExists = 15, "already_exists", AlreadyExists, 409, 5;
    /// The write touches a span in which the record, or an end of the relationship, is deleted.
    RecordDeleted = 16, "record_deleted", FailedPrecondition, 409, 5;
    /// The call destroys data, and was not confirmed. The message says what would go.
    ConfirmationRequired = 17, "confirmation_required", FailedPrecondition, 409, 5;
    /// The query needs an index that does not exist.
    IndexRequired = 18, "index_required", FailedPrecondition, 409, 5;
    /// The id was erased, and this write would bring it back.
    Erased = 19, "erased", FailedPrecondition, 409, 5;
    /// The position, cursor or time lies in history that the store no longer has.
    HistoryLost = 20, "history_lost", FailedPrecondition, 409, 5;
    /// What is stored does not allow the operation, as when there is nothing to patch.
    StateConflict = 21, "state_conflict", FailedPrecondition, 409, 5;
    /// The id was written after the expected transaction time. Read it again, then retry.
    VersionConflict = 22, "version_conflict", Aborted, 409, 5;
    /// The worker no longer holds the job's lease.
    LeaseConflict = 23, "lease_conflict", Aborted, 409, 5;
    /// A part of a worker's result arrived out of order.
    SequenceConflict = 24, "sequence_conflict", Aborted, 409, 5;
    /// The tenant has reached a quota.
    QuotaExceeded = 25, "quota_exceeded", ResourceExhausted, 429, 6;
    /// The message is larger than the service accepts.
    MessageTooLarge = 26, "message_too_large", ResourceExhausted, 413, 6;
    /// The client stopped reading a stream. Resume from the last position.
    ConsumerTooSlow = 27, "consumer_too_slow", ResourceExhausted, 429, 6;
    /// The server's disk has no room for the write.
    DiskFull = 28, "disk_full", ResourceExhausted, 507, 6;
    /// The server has too much work waiting. Retry after a pause.
    Overloaded = 29, "overloaded", Unavailable, 503, 7;
    /// The server is stopping. Retry after a pause.
    ShuttingDown = 30, "shutting_down", Unavailable, 503, 7;
    /// The store did not answer, and a write may or may not have committed. Retry with the same idempotency
    /// key.
    StoreUnavailable = 31, "store_unavailable", Unavailable, 503, 7;
    /// The call needs something that this server is not set up for, or cannot reach.
    CapabilityUnavailable = 32, "capability_unavailable", Unavailable, 503, 7;
    /// The deadline passed. A write may still have committed.
    DeadlineExceeded = 33, "deadline_exceeded", DeadlineExceeded, 504, 8;
    /// The caller gave up. A write may still have committed.
    Cancelled = 34, "cancelled", Cancelled, 499, 1;
    /// This server has no such method.
    Unimplemented = 35, "unimplemented", Unimplemented, 501, 1;
    /// A fault in the server. Its log has the cause, under the request id.
    Internal = 36, "internal", Internal, 500, 1;
    /// Stored data that the call needs is damaged. Retrying will not help: restore a backup, or salvage.
    DataDamaged = 37, "data_damaged", DataLoss, 500, 1;
    /// The tenant's last commit is over a day ahead of the server's clock, so "now" is in doubt.
    ClockWrong = 38, "clock_wrong", FailedPrecondition, 409, 5;
    /// The body of an HTTP request has an encoding or a media type that the route cannot read.
    MediaUnsupported = 39, "media_unsupported", InvalidArgument, 415, 2;
    /// Two records would hold the same values of a unique index at one valid time. The message lists them.
    UniqueViolation = 40, "unique_violation", AlreadyExists, 409, 5;
}

impl Reason {
    pub fn from_slug(slug: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.slug() == slug)
    }

    /// The gRPC status as the protocol spells it: `INVALID_ARGUMENT`.
    pub fn code_name(self) -> String {
        format!("{:?}", self.code()).to_shouty_snake_case()
    }

    /// A status with this reason's code and trailer.
    pub fn status(self, message: impl Into<String>) -> Status {
        let mut status = Status::new(self.code(), message);
        status.metadata_mut().insert(headers::REASON, MetadataValue::from_static(self.slug()));
        status
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.slug())
    }
}
