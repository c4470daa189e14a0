// Turns a gRPC status and its trailers into a TelhaError.

import { type ServiceError, status } from "@grpc/grpc-js";
import { cancelled, knownReason, reasonOfStatus, TelhaError, UnimplementedError } from "../errors.js";
import { HEADERS, quotaOf } from "../transport.js";

export function errorOfStatus(error: ServiceError, address: string, signal?: AbortSignal): TelhaError {
  if (signal?.aborted) return cancelled(signal);
  const trailer = (name: string) => error.metadata.get(name)[0]?.toString();
  const slug = trailer(HEADERS.reason);
  if (slug === undefined && isBrokenConnection(error)) {
    return new TelhaError("store_unavailable", `cannot reach the server at ${address}: ${error.details}`, {
      guidance: "Check that `telha serve` is running, and that the address is its own.",
    });
  }

  const pointer = trailer(HEADERS.pointer);
  const details = {
    pointer: pointer && decodeURIComponent(pointer),
    guidance: trailer(HEADERS.guidance),
    requestId: trailer(HEADERS.requestId),
    quota: quotaOf(trailer),
  };
  const reason = knownReason(slug) ?? reasonOfStatus(status[error.code]);
  // The library leaves these two escapes of the message as they came.
  const message = error.details.replace(/%3F|%23/g, decodeURIComponent);
  return reason === "unimplemented"
    ? new UnimplementedError("GRPC_UNMAPPED", message, details)
    : new TelhaError(reason, message, details);
}

/** Telha gives a reason with every error of its own, so these come from the library, about the connection. */
function isBrokenConnection({ code }: ServiceError): boolean {
  return code === status.UNAVAILABLE || code === status.CANCELLED || code === status.INTERNAL;
}
