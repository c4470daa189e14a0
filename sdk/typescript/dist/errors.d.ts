import { ErrorReason } from "./gen/telha/v1/errors_pb.js";
/** Why a call failed, such as `not_found`. Decide by this, never by the message. */
export type Reason = Lowercase<Exclude<keyof typeof ErrorReason, "UNSPECIFIED">>;
export interface Quota {
    dimension: string;
    current: bigint;
    limit: bigint;
}
export interface ErrorDetails {
    pointer?: string;
    guidance?: string;
    requestId?: string;
    quota?: Quota;
    cause?: unknown;
}
export declare class TelhaError extends Error {
    name: string;
    readonly reason: Reason;
    /** The gRPC status, such as `NOT_FOUND`. */
    readonly code: string;
    /** The HTTP status that stands for the reason. */
    readonly status: number;
    /** A JSON pointer to the fault, if it lies inside a query or properties. */
    readonly pointer?: string;
    /** What you can do about it. */
    readonly guidance?: string;
    /** Finds the call in the server's log. */
    readonly requestId?: string;
    /** On `quota_exceeded`: which quota, and how far it is used. */
    readonly quota?: Quota;
    /** On a write. If its outcome is unknown, send it again with this key. */
    idempotencyKey?: string;
    constructor(reason: Reason, message: string, { cause, ...details }?: ErrorDetails);
}
/** The transport, or the server behind it, has no such call. Nothing was tried in its place. */
export declare class UnimplementedError extends TelhaError {
    name: string;
    readonly code: "GRPC_UNMAPPED" | "REST_UNMAPPED";
    constructor(code: UnimplementedError["code"], message: string, details?: ErrorDetails);
}
/** The reason that a server sent, if this version of the contract has it. */
export declare function knownReason(slug: unknown): Reason | undefined;
/** The first reason that has this gRPC or HTTP status. It stands in for one that is missing or newer. */
export declare function reasonOfStatus(wanted: string | number): Reason;
export declare function invalid(message: string, details?: ErrorDetails): TelhaError;
export declare function cancelled(signal: AbortSignal | undefined): TelhaError;
export declare function messageOf(error: unknown): string;
