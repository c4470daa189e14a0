// Exported from the Rust crate telha-contracts by `cargo run --bin proto-export`. Do not edit.
import { enumDesc, extDesc, fileDesc } from "@bufbuild/protobuf/codegenv2";
import { file_google_protobuf_descriptor } from "@bufbuild/protobuf/wkt";
/**
 * Describes the file telha/v1/errors.proto.
 */
export const file_telha_v1_errors = /*@__PURE__*/ fileDesc("ChV0ZWxoYS92MS9lcnJvcnMucHJvdG8SCHRlbGhhLnYxKv8RCgtFcnJvclJlYXNvbhIcChhFUlJPUl9SRUFTT05fVU5TUEVDSUZJRUQQABI9ChpFUlJPUl9SRUFTT05fUVVFUllfSU5WQUxJRBABGh3K8xgQSU5WQUxJRF9BUkdVTUVOVNDzGJAD2PMYAhI+ChtFUlJPUl9SRUFTT05fQ1VSU09SX0lOVkFMSUQQAhodyvMYEElOVkFMSURfQVJHVU1FTlTQ8xiQA9jzGAISPQoaRVJST1JfUkVBU09OX0lOUFVUX0lOVkFMSUQQAxodyvMYEElOVkFMSURfQVJHVU1FTlTQ8xiQA9jzGAISQAodRVJST1JfUkVBU09OX1BPTElDWV9WSU9MQVRJT04QBBodyvMYEElOVkFMSURfQVJHVU1FTlTQ8xiQA9jzGAISQQoeRVJST1JfUkVBU09OX0RFQURMSU5FX1JFUVVJUkVEEAUaHcrzGBBJTlZBTElEX0FSR1VNRU5U0PMYkAPY8xgCEkQKIUVSUk9SX1JFQVNPTl9JREVNUE9URU5DWV9NSVNNQVRDSBAGGh3K8xgQSU5WQUxJRF9BUkdVTUVOVNDzGJAD2PMYAhJCCh9FUlJPUl9SRUFTT05fU1VCTUlTU0lPTl9JTlZBTElEEAcaHcrzGBBJTlZBTElEX0FSR1VNRU5U0PMYkAPY8xgCEj4KG0VSUk9SX1JFQVNPTl9MSU1JVF9FWENFRURFRBAIGh3K8xgQSU5WQUxJRF9BUkdVTUVOVNDzGJAD2PMYAhI8ChpFUlJPUl9SRUFTT05fVE9LRU5fTUlTU0lORxAJGhzK8xgPVU5BVVRIRU5USUNBVEVE0PMYkQPY8xgDEjwKGkVSUk9SX1JFQVNPTl9UT0tFTl9JTlZBTElEEAoaHMrzGA9VTkFVVEhFTlRJQ0FURUTQ8xiRA9jzGAMSPAoaRVJST1JfUkVBU09OX1RPS0VOX0VYUElSRUQQCxocyvMYD1VOQVVUSEVOVElDQVRFRNDzGJED2PMYAxI9ChtFUlJPUl9SRUFTT05fQVVESUVOQ0VfV1JPTkcQDBocyvMYD1VOQVVUSEVOVElDQVRFRNDzGJED2PMYAxJAChxFUlJPUl9SRUFTT05fU0NPUEVfVklPTEFUSU9OEA0aHsrzGBFQRVJNSVNTSU9OX0RFTklFRNDzGJMD2PMYAxIyChZFUlJPUl9SRUFTT05fTk9UX0ZPVU5EEA4aFsrzGAlOT1RfRk9VTkTQ8xiUA9jzGAQSPAobRVJST1JfUkVBU09OX0FMUkVBRFlfRVhJU1RTEA8aG8rzGA5BTFJFQURZX0VYSVNUU9DzGJkD2PMYBRJBChtFUlJPUl9SRUFTT05fUkVDT1JEX0RFTEVURUQQEBogyvMYE0ZBSUxFRF9QUkVDT05ESVRJT07Q8xiZA9jzGAUSSAoiRVJST1JfUkVBU09OX0NPTkZJUk1BVElPTl9SRVFVSVJFRBARGiDK8xgTRkFJTEVEX1BSRUNPTkRJVElPTtDzGJkD2PMYBRJBChtFUlJPUl9SRUFTT05fSU5ERVhfUkVRVUlSRUQQEhogyvMYE0ZBSUxFRF9QUkVDT05ESVRJT07Q8xiZA9jzGAUSOQoTRVJST1JfUkVBU09OX0VSQVNFRBATGiDK8xgTRkFJTEVEX1BSRUNPTkRJVElPTtDzGJkD2PMYBRI/ChlFUlJPUl9SRUFTT05fSElTVE9SWV9MT1NUEBQaIMrzGBNGQUlMRURfUFJFQ09ORElUSU9O0PMYmQPY8xgFEkEKG0VSUk9SX1JFQVNPTl9TVEFURV9DT05GTElDVBAVGiDK8xgTRkFJTEVEX1BSRUNPTkRJVElPTtDzGJkD2PMYBRI3Ch1FUlJPUl9SRUFTT05fVkVSU0lPTl9DT05GTElDVBAWGhTK8xgHQUJPUlRFRNDzGJkD2PMYBRI1ChtFUlJPUl9SRUFTT05fTEVBU0VfQ09ORkxJQ1QQFxoUyvMYB0FCT1JURUTQ8xiZA9jzGAUSOAoeRVJST1JfUkVBU09OX1NFUVVFTkNFX0NPTkZMSUNUEBgaFMrzGAdBQk9SVEVE0PMYmQPY8xgFEkAKG0VSUk9SX1JFQVNPTl9RVU9UQV9FWENFRURFRBAZGh/K8xgSUkVTT1VSQ0VfRVhIQVVTVEVE0PMYrQPY8xgGEkMKHkVSUk9SX1JFQVNPTl9NRVNTQUdFX1RPT19MQVJHRRAaGh/K8xgSUkVTT1VSQ0VfRVhIQVVTVEVE0PMYnQPY8xgGEkMKHkVSUk9SX1JFQVNPTl9DT05TVU1FUl9UT09fU0xPVxAbGh/K8xgSUkVTT1VSQ0VfRVhIQVVTVEVE0PMYrQPY8xgGEjsKFkVSUk9SX1JFQVNPTl9ESVNLX0ZVTEwQHBofyvMYElJFU09VUkNFX0VYSEFVU1RFRNDzGPsD2PMYBhI1ChdFUlJPUl9SRUFTT05fT1ZFUkxPQURFRBAdGhjK8xgLVU5BVkFJTEFCTEXQ8xj3A9jzGAcSOAoaRVJST1JfUkVBU09OX1NIVVRUSU5HX0RPV04QHhoYyvMYC1VOQVZBSUxBQkxF0PMY9wPY8xgHEjwKHkVSUk9SX1JFQVNPTl9TVE9SRV9VTkFWQUlMQUJMRRAfGhjK8xgLVU5BVkFJTEFCTEXQ8xj3A9jzGAcSQQojRVJST1JfUkVBU09OX0NBUEFCSUxJVFlfVU5BVkFJTEFCTEUQIBoYyvMYC1VOQVZBSUxBQkxF0PMY9wPY8xgHEkIKHkVSUk9SX1JFQVNPTl9ERUFETElORV9FWENFRURFRBAhGh7K8xgRREVBRExJTkVfRVhDRUVERUTQ8xj4A9jzGAgSMgoWRVJST1JfUkVBU09OX0NBTkNFTExFRBAiGhbK8xgJQ0FOQ0VMTEVE0PMY8wPY8xgBEjoKGkVSUk9SX1JFQVNPTl9VTklNUExFTUVOVEVEECMaGsrzGA1VTklNUExFTUVOVEVE0PMY9QPY8xgBEjAKFUVSUk9SX1JFQVNPTl9JTlRFUk5BTBAkGhXK8xgISU5URVJOQUzQ8xj0A9jzGAE6RAoLZ3JwY19zdGF0dXMSIS5nb29nbGUucHJvdG9idWYuRW51bVZhbHVlT3B0aW9ucxi5jgMgASgJUgpncnBjU3RhdHVzOkQKC2h0dHBfc3RhdHVzEiEuZ29vZ2xlLnByb3RvYnVmLkVudW1WYWx1ZU9wdGlvbnMYuo4DIAEoDVIKaHR0cFN0YXR1czpACglleGl0X2NvZGUSIS5nb29nbGUucHJvdG9idWYuRW51bVZhbHVlT3B0aW9ucxi7jgMgASgNUghleGl0Q29kZWIGcHJvdG8z", [file_google_protobuf_descriptor]);
/**
 * Why a call failed. Every error carries the trailer `telha-reason`, which holds one of these names in
 * lower case without its prefix: `not_found`. Decide by it, never by the message. A newer server may
 * send a reason that is not listed; fall back on the status then.
 *
 * @generated from enum telha.v1.ErrorReason
 */
export var ErrorReason;
(function (ErrorReason) {
    /**
     * Never sent.
     *
     * @generated from enum value: ERROR_REASON_UNSPECIFIED = 0;
     */
    ErrorReason[ErrorReason["UNSPECIFIED"] = 0] = "UNSPECIFIED";
    /**
     * The query or comparison breaks the grammar. The pointer shows where.
     *
     * @generated from enum value: ERROR_REASON_QUERY_INVALID = 1;
     */
    ErrorReason[ErrorReason["QUERY_INVALID"] = 1] = "QUERY_INVALID";
    /**
     * The cursor is damaged, or belongs to another query or tenant.
     *
     * @generated from enum value: ERROR_REASON_CURSOR_INVALID = 2;
     */
    ErrorReason[ErrorReason["CURSOR_INVALID"] = 2] = "CURSOR_INVALID";
    /**
     * A field of the request is missing or malformed.
     *
     * @generated from enum value: ERROR_REASON_INPUT_INVALID = 3;
     */
    ErrorReason[ErrorReason["INPUT_INVALID"] = 3] = "INPUT_INVALID";
    /**
     * The properties break the policy of one of the record's labels.
     *
     * @generated from enum value: ERROR_REASON_POLICY_VIOLATION = 4;
     */
    ErrorReason[ErrorReason["POLICY_VIOLATION"] = 4] = "POLICY_VIOLATION";
    /**
     * A unary call came without a deadline.
     *
     * @generated from enum value: ERROR_REASON_DEADLINE_REQUIRED = 5;
     */
    ErrorReason[ErrorReason["DEADLINE_REQUIRED"] = 5] = "DEADLINE_REQUIRED";
    /**
     * The idempotency key was already used for a different request.
     *
     * @generated from enum value: ERROR_REASON_IDEMPOTENCY_MISMATCH = 6;
     */
    ErrorReason[ErrorReason["IDEMPOTENCY_MISMATCH"] = 6] = "IDEMPOTENCY_MISMATCH";
    /**
     * A worker's result is malformed, or does not suit its job.
     *
     * @generated from enum value: ERROR_REASON_SUBMISSION_INVALID = 7;
     */
    ErrorReason[ErrorReason["SUBMISSION_INVALID"] = 7] = "SUBMISSION_INVALID";
    /**
     * Something is over a fixed limit. The message gives the value and the limit.
     *
     * @generated from enum value: ERROR_REASON_LIMIT_EXCEEDED = 8;
     */
    ErrorReason[ErrorReason["LIMIT_EXCEEDED"] = 8] = "LIMIT_EXCEEDED";
    /**
     * The call carries no token.
     *
     * @generated from enum value: ERROR_REASON_TOKEN_MISSING = 9;
     */
    ErrorReason[ErrorReason["TOKEN_MISSING"] = 9] = "TOKEN_MISSING";
    /**
     * The token is malformed, or no key of this server signed it.
     *
     * @generated from enum value: ERROR_REASON_TOKEN_INVALID = 10;
     */
    ErrorReason[ErrorReason["TOKEN_INVALID"] = 10] = "TOKEN_INVALID";
    /**
     * The token is too old, or is dated in the future.
     *
     * @generated from enum value: ERROR_REASON_TOKEN_EXPIRED = 11;
     */
    ErrorReason[ErrorReason["TOKEN_EXPIRED"] = 11] = "TOKEN_EXPIRED";
    /**
     * The token's audience does not belong to this service.
     *
     * @generated from enum value: ERROR_REASON_AUDIENCE_WRONG = 12;
     */
    ErrorReason[ErrorReason["AUDIENCE_WRONG"] = 12] = "AUDIENCE_WRONG";
    /**
     * The token is good, but has no authority for this operation.
     *
     * @generated from enum value: ERROR_REASON_SCOPE_VIOLATION = 13;
     */
    ErrorReason[ErrorReason["SCOPE_VIOLATION"] = 13] = "SCOPE_VIOLATION";
    /**
     * The tenant has nothing with that id or name.
     *
     * @generated from enum value: ERROR_REASON_NOT_FOUND = 14;
     */
    ErrorReason[ErrorReason["NOT_FOUND"] = 14] = "NOT_FOUND";
    /**
     * The id or name is taken.
     *
     * @generated from enum value: ERROR_REASON_ALREADY_EXISTS = 15;
     */
    ErrorReason[ErrorReason["ALREADY_EXISTS"] = 15] = "ALREADY_EXISTS";
    /**
     * The update touches a span in which the record is deleted.
     *
     * @generated from enum value: ERROR_REASON_RECORD_DELETED = 16;
     */
    ErrorReason[ErrorReason["RECORD_DELETED"] = 16] = "RECORD_DELETED";
    /**
     * The call destroys data, and was not confirmed. The message says what would go.
     *
     * @generated from enum value: ERROR_REASON_CONFIRMATION_REQUIRED = 17;
     */
    ErrorReason[ErrorReason["CONFIRMATION_REQUIRED"] = 17] = "CONFIRMATION_REQUIRED";
    /**
     * The query needs an index that does not exist.
     *
     * @generated from enum value: ERROR_REASON_INDEX_REQUIRED = 18;
     */
    ErrorReason[ErrorReason["INDEX_REQUIRED"] = 18] = "INDEX_REQUIRED";
    /**
     * The id was erased, and this write would bring it back.
     *
     * @generated from enum value: ERROR_REASON_ERASED = 19;
     */
    ErrorReason[ErrorReason["ERASED"] = 19] = "ERASED";
    /**
     * The position, cursor or time lies in history that the store no longer has.
     *
     * @generated from enum value: ERROR_REASON_HISTORY_LOST = 20;
     */
    ErrorReason[ErrorReason["HISTORY_LOST"] = 20] = "HISTORY_LOST";
    /**
     * What is stored does not allow the operation, as when there is nothing to patch.
     *
     * @generated from enum value: ERROR_REASON_STATE_CONFLICT = 21;
     */
    ErrorReason[ErrorReason["STATE_CONFLICT"] = 21] = "STATE_CONFLICT";
    /**
     * The id was written after the expected transaction time. Read it again, then retry.
     *
     * @generated from enum value: ERROR_REASON_VERSION_CONFLICT = 22;
     */
    ErrorReason[ErrorReason["VERSION_CONFLICT"] = 22] = "VERSION_CONFLICT";
    /**
     * The worker no longer holds the job's lease.
     *
     * @generated from enum value: ERROR_REASON_LEASE_CONFLICT = 23;
     */
    ErrorReason[ErrorReason["LEASE_CONFLICT"] = 23] = "LEASE_CONFLICT";
    /**
     * A part of a worker's result arrived out of order.
     *
     * @generated from enum value: ERROR_REASON_SEQUENCE_CONFLICT = 24;
     */
    ErrorReason[ErrorReason["SEQUENCE_CONFLICT"] = 24] = "SEQUENCE_CONFLICT";
    /**
     * The tenant has reached a quota.
     *
     * @generated from enum value: ERROR_REASON_QUOTA_EXCEEDED = 25;
     */
    ErrorReason[ErrorReason["QUOTA_EXCEEDED"] = 25] = "QUOTA_EXCEEDED";
    /**
     * The message is larger than the service accepts.
     *
     * @generated from enum value: ERROR_REASON_MESSAGE_TOO_LARGE = 26;
     */
    ErrorReason[ErrorReason["MESSAGE_TOO_LARGE"] = 26] = "MESSAGE_TOO_LARGE";
    /**
     * The client stopped reading a stream. Resume from the last position.
     *
     * @generated from enum value: ERROR_REASON_CONSUMER_TOO_SLOW = 27;
     */
    ErrorReason[ErrorReason["CONSUMER_TOO_SLOW"] = 27] = "CONSUMER_TOO_SLOW";
    /**
     * The server's disk has no room for the write.
     *
     * @generated from enum value: ERROR_REASON_DISK_FULL = 28;
     */
    ErrorReason[ErrorReason["DISK_FULL"] = 28] = "DISK_FULL";
    /**
     * The server has too much work waiting. Retry after a pause.
     *
     * @generated from enum value: ERROR_REASON_OVERLOADED = 29;
     */
    ErrorReason[ErrorReason["OVERLOADED"] = 29] = "OVERLOADED";
    /**
     * The server is stopping. Retry after a pause.
     *
     * @generated from enum value: ERROR_REASON_SHUTTING_DOWN = 30;
     */
    ErrorReason[ErrorReason["SHUTTING_DOWN"] = 30] = "SHUTTING_DOWN";
    /**
     * The store did not answer, and a write may or may not have committed. Retry with the same idempotency
     * key.
     *
     * @generated from enum value: ERROR_REASON_STORE_UNAVAILABLE = 31;
     */
    ErrorReason[ErrorReason["STORE_UNAVAILABLE"] = 31] = "STORE_UNAVAILABLE";
    /**
     * The call needs something that this server is not set up for, or cannot reach.
     *
     * @generated from enum value: ERROR_REASON_CAPABILITY_UNAVAILABLE = 32;
     */
    ErrorReason[ErrorReason["CAPABILITY_UNAVAILABLE"] = 32] = "CAPABILITY_UNAVAILABLE";
    /**
     * The deadline passed. A write may still have committed.
     *
     * @generated from enum value: ERROR_REASON_DEADLINE_EXCEEDED = 33;
     */
    ErrorReason[ErrorReason["DEADLINE_EXCEEDED"] = 33] = "DEADLINE_EXCEEDED";
    /**
     * The caller gave up. A write may still have committed.
     *
     * @generated from enum value: ERROR_REASON_CANCELLED = 34;
     */
    ErrorReason[ErrorReason["CANCELLED"] = 34] = "CANCELLED";
    /**
     * This server has no such method.
     *
     * @generated from enum value: ERROR_REASON_UNIMPLEMENTED = 35;
     */
    ErrorReason[ErrorReason["UNIMPLEMENTED"] = 35] = "UNIMPLEMENTED";
    /**
     * A fault in the server. Its log has the cause, under the request id.
     *
     * @generated from enum value: ERROR_REASON_INTERNAL = 36;
     */
    ErrorReason[ErrorReason["INTERNAL"] = 36] = "INTERNAL";
})(ErrorReason || (ErrorReason = {}));
/**
 * Describes the enum telha.v1.ErrorReason.
 */
export const ErrorReasonSchema = /*@__PURE__*/ enumDesc(file_telha_v1_errors, 0);
/**
 * The gRPC status that comes with the reason.
 *
 * @generated from extension: string grpc_status = 51001;
 */
export const grpc_status = /*@__PURE__*/ extDesc(file_telha_v1_errors, 0);
/**
 * The HTTP status that stands for the reason.
 *
 * @generated from extension: uint32 http_status = 51002;
 */
export const http_status = /*@__PURE__*/ extDesc(file_telha_v1_errors, 1);
/**
 * What the command line exits with.
 *
 * @generated from extension: uint32 exit_code = 51003;
 */
export const exit_code = /*@__PURE__*/ extDesc(file_telha_v1_errors, 2);
