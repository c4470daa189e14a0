// The SDK for Node.js.
import { Telha } from "./client.js";
import { GrpcTransport } from "./node/grpc.js";
export * from "./portable.js";
export { GrpcTransport };
/** A client over gRPC. With no options it finds this user's local server and its key. */
export function connect({ address, keyFile, caFile, ...options } = {}) {
    return new Telha(new GrpcTransport({ address, keyFile, caFile }), options);
}
