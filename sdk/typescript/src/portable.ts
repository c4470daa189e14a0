// `@telha/sdk/rest`: all of the SDK that needs nothing from Node.js.

export type { Found, LeftOut, QueryPage, Related } from "./answers.js";
export type { Changes, WatchOptions } from "./changes.js";
export { type Answer, type Options, Telha, type Written } from "./client.js";
export { Decimal } from "./decimal.js";
export type { Difference } from "./differences.js";
export { type Quota, type Reason, TelhaError, UnimplementedError } from "./errors.js";
export * as v1 from "./gen/telha/v1/telha_pb.js";
export { type Finished, type Ingested, JobError, type ReleaseOptions, type Source } from "./ingestion.js";
export type { CallOptions, Stub, Upload } from "./interceptor.js";
export { decodeJson, encodeJson, type Json, type JsonObject, type Properties } from "./json.js";
export type { LogEntry, LogOptions } from "./log.js";
export type * from "./query.js";
export type {
  Attribution,
  Created,
  HistoryOptions,
  Patch,
  Patched,
  Records,
  WriteOptions,
} from "./records.js";
export { type RestOptions, RestTransport } from "./rest/transport.js";
export type { Page, Results } from "./results.js";
export type { Revert, RevertConflict, Reverted } from "./reverts.js";
export { Instant, type Span, type Time } from "./time.js";
export * from "./token.js";
export type { Attempt, Transport } from "./transport.js";
export type {
  PatchStop,
  PropertyChange,
  Provenance,
  RecordVersion,
  RelationshipVersion,
  Version,
} from "./versions.js";
export type {
  Batch,
  Change,
  Deletion,
  Expectation,
  NewRecord,
  NewRelationship,
  Patching,
  Replacement,
} from "./writes.js";
