// Every failure is a TelhaError. Its reasons, and the statuses that go with them, are read from the contract.
import { getOption } from "@bufbuild/protobuf";
import { ErrorReason, ErrorReasonSchema, grpc_status, http_status } from "./gen/telha/v1/errors_pb.js";
const STATUSES = new Map(ErrorReasonSchema.values
    .filter((value) => value.number !== 0)
    .map((value) => [
    value.localName.toLowerCase(),
    { code: getOption(value, grpc_status), status: getOption(value, http_status) },
]));
export class TelhaError extends Error {
    name = "TelhaError";
    reason;
    /** The gRPC status, such as `NOT_FOUND`. */
    code;
    /** The HTTP status that stands for the reason. */
    status;
    /** A JSON pointer to the fault, if it lies inside a query or properties. */
    pointer;
    /** What you can do about it. */
    guidance;
    /** Finds the call in the server's log. */
    requestId;
    /** On `quota_exceeded`: which quota, and how far it is used. */
    quota;
    /** On a write. If its outcome is unknown, send it again with this key. */
    idempotencyKey;
    constructor(reason, message, { cause, ...details } = {}) {
        super(message, cause === undefined ? {} : { cause });
        this.reason = reason;
        this.code = STATUSES.get(reason)?.code ?? "UNKNOWN";
        this.status = STATUSES.get(reason)?.status ?? 500;
        Object.assign(this, details);
    }
}
/** The transport, or the server behind it, has no such call. Nothing was tried in its place. */
export class UnimplementedError extends TelhaError {
    name = "UnimplementedError";
    code;
    constructor(code, message, details) {
        super("unimplemented", message, details);
        this.code = code;
    }
}
/** The reason that a server sent, if this version of the contract has it. */
export function knownReason(slug) {
    return STATUSES.has(slug) ? slug : undefined;
}
/** The first reason that has this gRPC or HTTP status. It stands in for one that is missing or newer. */
export function reasonOfStatus(wanted) {
    if (wanted === "INVALID_ARGUMENT" || wanted === 400)
        return "input_invalid";
    if (wanted === "FAILED_PRECONDITION" || wanted === 409)
        return "state_conflict";
    for (const [reason, { code, status }] of STATUSES) {
        if (code === wanted || status === wanted)
            return reason;
    }
    return "internal";
}
export function invalid(message, details) {
    return new TelhaError("input_invalid", message, details);
}
export function cancelled(signal) {
    return new TelhaError("cancelled", "the call was cancelled", { cause: signal?.reason });
}
export function messageOf(error) {
    return error instanceof Error ? error.message : String(error);
}
