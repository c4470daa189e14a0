// `@telha/sdk/rest`: all of the SDK that needs nothing from Node.js.
export { Telha } from "./client.js";
export { TelhaError, UnimplementedError } from "./errors.js";
export * as v1 from "./gen/telha/v1/telha_pb.js";
export { JobError } from "./ingestion.js";
export { decodeJson, encodeJson } from "./json.js";
export { RestTransport } from "./rest/transport.js";
export { Instant } from "./time.js";
export * from "./token.js";
