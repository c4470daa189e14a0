import type { GenEnum, GenExtension, GenFile } from "@bufbuild/protobuf/codegenv2";
import type { EnumValueOptions } from "@bufbuild/protobuf/wkt";
/**
 * Describes the file telha/v1/errors.proto.
 */
export declare const file_telha_v1_errors: GenFile;
/**
 * Why a call failed. Every error carries the trailer `telha-reason`, which holds one of these names in
 * lower case without its prefix: `not_found`. Decide by it, never by the message. A newer server may
 * send a reason that is not listed; fall back on the status then.
 *
 * @generated from enum telha.v1.ErrorReason
 */
export declare enum ErrorReason {
    /**
     * Never sent.
     *
     * @generated from enum value: ERROR_REASON_UNSPECIFIED = 0;
     */
    UNSPECIFIED = 0,
    /**
     * The query or comparison breaks the grammar. The pointer shows where.
     *
     * @generated from enum value: ERROR_REASON_QUERY_INVALID = 1;
     */
    QUERY_INVALID = 1,
    /**
     * The cursor is damaged, or belongs to another query or tenant.
     *
     * @generated from enum value: ERROR_REASON_CURSOR_INVALID = 2;
     */
    CURSOR_INVALID = 2,
    /**
     * A field of the request is missing or malformed.
     *
     * @generated from enum value: ERROR_REASON_INPUT_INVALID = 3;
     */
    INPUT_INVALID = 3,
    /**
     * The properties break the policy of one of the record's labels.
     *
     * @generated from enum value: ERROR_REASON_POLICY_VIOLATION = 4;
     */
    POLICY_VIOLATION = 4,
    /**
     * A unary call came without a deadline.
     *
     * @generated from enum value: ERROR_REASON_DEADLINE_REQUIRED = 5;
     */
    DEADLINE_REQUIRED = 5,
    /**
     * The idempotency key was already used for a different request.
     *
     * @generated from enum value: ERROR_REASON_IDEMPOTENCY_MISMATCH = 6;
     */
    IDEMPOTENCY_MISMATCH = 6,
    /**
     * A worker's result is malformed, or does not suit its job.
     *
     * @generated from enum value: ERROR_REASON_SUBMISSION_INVALID = 7;
     */
    SUBMISSION_INVALID = 7,
    /**
     * Something is over a fixed limit. The message gives the value and the limit.
     *
     * @generated from enum value: ERROR_REASON_LIMIT_EXCEEDED = 8;
     */
    LIMIT_EXCEEDED = 8,
    /**
     * The call carries no token.
     *
     * @generated from enum value: ERROR_REASON_TOKEN_MISSING = 9;
     */
    TOKEN_MISSING = 9,
    /**
     * The token is malformed, or no key of this server signed it.
     *
     * @generated from enum value: ERROR_REASON_TOKEN_INVALID = 10;
     */
    TOKEN_INVALID = 10,
    /**
     * The token is too old, or is dated in the future.
     *
     * @generated from enum value: ERROR_REASON_TOKEN_EXPIRED = 11;
     */
    TOKEN_EXPIRED = 11,
    /**
     * The token's audience does not belong to this service.
     *
     * @generated from enum value: ERROR_REASON_AUDIENCE_WRONG = 12;
     */
    AUDIENCE_WRONG = 12,
    /**
     * The token is good, but has no authority for this operation.
     *
     * @generated from enum value: ERROR_REASON_SCOPE_VIOLATION = 13;
     */
    SCOPE_VIOLATION = 13,
    /**
     * The tenant has nothing with that id or name.
     *
     * @generated from enum value: ERROR_REASON_NOT_FOUND = 14;
     */
    NOT_FOUND = 14,
    /**
     * The id or name is taken.
     *
     * @generated from enum value: ERROR_REASON_ALREADY_EXISTS = 15;
     */
    ALREADY_EXISTS = 15,
    /**
     * The update touches a span in which the record is deleted.
     *
     * @generated from enum value: ERROR_REASON_RECORD_DELETED = 16;
     */
    RECORD_DELETED = 16,
    /**
     * The call destroys data, and was not confirmed. The message says what would go.
     *
     * @generated from enum value: ERROR_REASON_CONFIRMATION_REQUIRED = 17;
     */
    CONFIRMATION_REQUIRED = 17,
    /**
     * The query needs an index that does not exist.
     *
     * @generated from enum value: ERROR_REASON_INDEX_REQUIRED = 18;
     */
    INDEX_REQUIRED = 18,
    /**
     * The id was erased, and this write would bring it back.
     *
     * @generated from enum value: ERROR_REASON_ERASED = 19;
     */
    ERASED = 19,
    /**
     * The position, cursor or time lies in history that the store no longer has.
     *
     * @generated from enum value: ERROR_REASON_HISTORY_LOST = 20;
     */
    HISTORY_LOST = 20,
    /**
     * What is stored does not allow the operation, as when there is nothing to patch.
     *
     * @generated from enum value: ERROR_REASON_STATE_CONFLICT = 21;
     */
    STATE_CONFLICT = 21,
    /**
     * The id was written after the expected transaction time. Read it again, then retry.
     *
     * @generated from enum value: ERROR_REASON_VERSION_CONFLICT = 22;
     */
    VERSION_CONFLICT = 22,
    /**
     * The worker no longer holds the job's lease.
     *
     * @generated from enum value: ERROR_REASON_LEASE_CONFLICT = 23;
     */
    LEASE_CONFLICT = 23,
    /**
     * A part of a worker's result arrived out of order.
     *
     * @generated from enum value: ERROR_REASON_SEQUENCE_CONFLICT = 24;
     */
    SEQUENCE_CONFLICT = 24,
    /**
     * The tenant has reached a quota.
     *
     * @generated from enum value: ERROR_REASON_QUOTA_EXCEEDED = 25;
     */
    QUOTA_EXCEEDED = 25,
    /**
     * The message is larger than the service accepts.
     *
     * @generated from enum value: ERROR_REASON_MESSAGE_TOO_LARGE = 26;
     */
    MESSAGE_TOO_LARGE = 26,
    /**
     * The client stopped reading a stream. Resume from the last position.
     *
     * @generated from enum value: ERROR_REASON_CONSUMER_TOO_SLOW = 27;
     */
    CONSUMER_TOO_SLOW = 27,
    /**
     * The server's disk has no room for the write.
     *
     * @generated from enum value: ERROR_REASON_DISK_FULL = 28;
     */
    DISK_FULL = 28,
    /**
     * The server has too much work waiting. Retry after a pause.
     *
     * @generated from enum value: ERROR_REASON_OVERLOADED = 29;
     */
    OVERLOADED = 29,
    /**
     * The server is stopping. Retry after a pause.
     *
     * @generated from enum value: ERROR_REASON_SHUTTING_DOWN = 30;
     */
    SHUTTING_DOWN = 30,
    /**
     * The store did not answer, and a write may or may not have committed. Retry with the same idempotency
     * key.
     *
     * @generated from enum value: ERROR_REASON_STORE_UNAVAILABLE = 31;
     */
    STORE_UNAVAILABLE = 31,
    /**
     * The call needs something that this server is not set up for, or cannot reach.
     *
     * @generated from enum value: ERROR_REASON_CAPABILITY_UNAVAILABLE = 32;
     */
    CAPABILITY_UNAVAILABLE = 32,
    /**
     * The deadline passed. A write may still have committed.
     *
     * @generated from enum value: ERROR_REASON_DEADLINE_EXCEEDED = 33;
     */
    DEADLINE_EXCEEDED = 33,
    /**
     * The caller gave up. A write may still have committed.
     *
     * @generated from enum value: ERROR_REASON_CANCELLED = 34;
     */
    CANCELLED = 34,
    /**
     * This server has no such method.
     *
     * @generated from enum value: ERROR_REASON_UNIMPLEMENTED = 35;
     */
    UNIMPLEMENTED = 35,
    /**
     * A fault in the server. Its log has the cause, under the request id.
     *
     * @generated from enum value: ERROR_REASON_INTERNAL = 36;
     */
    INTERNAL = 36
}
/**
 * Describes the enum telha.v1.ErrorReason.
 */
export declare const ErrorReasonSchema: GenEnum<ErrorReason>;
/**
 * The gRPC status that comes with the reason.
 *
 * @generated from extension: string grpc_status = 51001;
 */
export declare const grpc_status: GenExtension<EnumValueOptions, string>;
/**
 * The HTTP status that stands for the reason.
 *
 * @generated from extension: uint32 http_status = 51002;
 */
export declare const http_status: GenExtension<EnumValueOptions, number>;
/**
 * What the command line exits with.
 *
 * @generated from extension: uint32 exit_code = 51003;
 */
export declare const exit_code: GenExtension<EnumValueOptions, number>;
