import { TelhaError } from "./errors.js";
import { type AppLayerService } from "./gen/telha/v1/telha_pb.js";
import { type CallOptions, type Stub } from "./interceptor.js";
import { type JsonObject } from "./json.js";
import { Instant } from "./time.js";
export interface Source {
    /** The same name again is the source's next version. */
    name: string;
    /** `csv`, `json`, `text`, or one that a worker of yours takes. */
    format: string;
    /** A stream is read once, so only the other kinds are retried. For a file, pass `await openAsBlob(path)`. */
    content: string | Uint8Array | Blob | AsyncIterable<Uint8Array>;
    /** For the format's worker, such as `{label: "Person", key: ["email"]}`. */
    options?: object;
}
export interface Ingested {
    jobId: string;
    sourceId: string;
    sourceVersion: bigint;
    /** It equals the source's latest version, so nothing was queued. */
    unchanged: boolean;
    /** Waits until the records are visible. Throws a JobError if the job fails or is cancelled. */
    finished(options?: CallOptions): Promise<Finished>;
}
export interface Finished {
    /** Reading at it shows the job's records. */
    txTime: Instant;
    /** Counts such as `added`, `changed` and `setAside`. Empty once the server has forgotten the job. */
    stats: JsonObject;
}
/** The job ended without its records. The message says why. */
export declare class JobError extends TelhaError {
    readonly jobId: string;
    name: string;
    constructor(jobId: string, reason: "state_conflict" | "cancelled", message: string);
}
type App = Stub<typeof AppLayerService>;
export declare function ingest(app: App, source: Source, callOptions: CallOptions): Promise<Ingested>;
export {};
