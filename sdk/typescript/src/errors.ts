// Every failure is a TelhaError. Its reasons, and the statuses that go with them, are read from the contract.

import { getOption } from "@bufbuild/protobuf";
import { ErrorReason, ErrorReasonSchema, grpc_status, http_status } from "./gen/telha/v1/errors_pb.js";

/** Why a call failed, such as `not_found`. Decide by this, never by the message. */
export type Reason = Lowercase<Exclude<keyof typeof ErrorReason, "UNSPECIFIED">>;

const STATUSES = new Map(
  ErrorReasonSchema.values
    .filter((value) => value.number !== 0)
    .map((value) => [
      value.localName.toLowerCase() as Reason,
      { code: getOption(value, grpc_status), status: getOption(value, http_status) },
    ]),
);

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

export class TelhaError extends Error {
  override name = "TelhaError";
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

  constructor(reason: Reason, message: string, { cause, ...details }: ErrorDetails = {}) {
    super(message, cause === undefined ? {} : { cause });
    this.reason = reason;
    this.code = STATUSES.get(reason)?.code ?? "UNKNOWN";
    this.status = STATUSES.get(reason)?.status ?? 500;
    Object.assign(this, details);
  }
}

/** The transport, or the server behind it, has no such call. Nothing was tried in its place. */
export class UnimplementedError extends TelhaError {
  override name = "UnimplementedError";
  override readonly code: "GRPC_UNMAPPED" | "REST_UNMAPPED";

  constructor(code: UnimplementedError["code"], message: string, details?: ErrorDetails) {
    super("unimplemented", message, details);
    this.code = code;
  }
}

/** The reason that a server sent, if this version of the contract has it. */
export function knownReason(slug: unknown): Reason | undefined {
  return STATUSES.has(slug as Reason) ? (slug as Reason) : undefined;
}

/** The first reason that has this gRPC or HTTP status. It stands in for one that is missing or newer. */
export function reasonOfStatus(wanted: string | number): Reason {
  if (wanted === "INVALID_ARGUMENT" || wanted === 400) return "input_invalid";
  if (wanted === "FAILED_PRECONDITION" || wanted === 409) return "state_conflict";
  for (const [reason, { code, status }] of STATUSES) {
    if (code === wanted || status === wanted) return reason;
  }
  return "internal";
}

export function invalid(message: string, details?: ErrorDetails): TelhaError {
  return new TelhaError("input_invalid", message, details);
}

export function cancelled(signal: AbortSignal | undefined): TelhaError {
  return new TelhaError("cancelled", "the call was cancelled", { cause: signal?.reason });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
