// The SDK for Node.js.

import { type Options, Telha } from "./client.js";
import { type GrpcOptions, GrpcTransport } from "./node/grpc.js";

export * from "./portable.js";
export { type GrpcOptions, GrpcTransport };

/** A client over gRPC. With no options it finds this user's local server and its key. */
export function connect({ address, keyFile, caFile, ...options }: GrpcOptions & Options = {}): Telha {
  return new Telha(new GrpcTransport({ address, keyFile, caFile }), options);
}
