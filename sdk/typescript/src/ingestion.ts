// Uploads a source, and follows the job that ingests it.

import { invalid, TelhaError } from "./errors.js";
import { type AppLayerService, JobState } from "./gen/telha/v1/telha_pb.js";
import { type CallOptions, deadlineAfter, pause, type Stub } from "./interceptor.js";
import { decodeJson, encodeJson, type JsonObject } from "./json.js";
import { type Attribution, present } from "./records.js";
import { Instant, type Time } from "./time.js";
import { refuseUnknown } from "./writes.js";

export interface Source {
  /** The same name again is the source's next version. */
  name: string;
  /** `csv`, `excel`, `parquet`, `json` or `text`, compressed or not; or one that a worker of yours takes. */
  format: string;
  /** A stream is read once, so only the other kinds are retried. For a file, pass `await openAsBlob(path)`. */
  content: string | Uint8Array | Blob | AsyncIterable<Uint8Array>;
  /** Such as `{label: "Person", key: ["email"]}`. Those that are left out are the last version's. */
  options?: ReleaseOptions | object;
}

/** The options that hold for one load only, whatever its format. */
export interface ReleaseOptions {
  /** The release's date, `"now"`, or the column that says when each row last changed. A column is remembered. */
  asOf?: Time;
  /** Rows that the file lacks stay. */
  partial?: boolean;
  /** The dates that were loaded before were wrong. */
  corrects?: boolean;
  /** Forget the options of earlier loads. */
  fresh?: boolean;
  /** Load it even if it looks like an accident. */
  confirm?: boolean;
  /** Write nothing, and give a `preview`. */
  dryRun?: boolean;
}

export interface Ingested {
  jobId: string;
  sourceId: string;
  sourceVersion: bigint;
  /** It equals the source's latest version, so nothing was queued. */
  unchanged: boolean;
  /** The options that were taken over from the last version. */
  remembered: JsonObject;
  /** After a dry run, which has no job: the counts, the first `differences`, and any `refusal`. */
  preview?: JsonObject;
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
export class JobError extends TelhaError {
  override name = "JobError";

  constructor(
    readonly jobId: string,
    reason: "state_conflict" | "confirmation_required" | "cancelled",
    message: string,
  ) {
    super(reason, message);
  }
}

type App = Stub<typeof AppLayerService>;

const PIECE_BYTES = 256 * 1024;
const LONGEST_POLL_MS = 500;

export async function ingest(
  app: App,
  source: Source,
  callOptions: CallOptions & Attribution,
): Promise<Ingested> {
  const { name, format, options, content: given, ...unknown } = source;
  refuseUnknown(unknown);
  const content = typeof given === "string" ? new TextEncoder().encode(given) : given;
  const size = content instanceof Uint8Array ? content.length : content instanceof Blob ? content.size : null;
  const sizeBytes = size === null ? undefined : BigInt(size);
  const first = {
    sourceName: name,
    format,
    optionsJson: options && encodeJson(options),
    sizeBytes,
    actor: callOptions.actor,
    reason: callOptions.reason,
  };
  async function* requests() {
    yield first;
    for await (const chunk of chunksOf(content)) {
      if (!(chunk instanceof Uint8Array)) throw invalid("a stream of content must give bytes");
      for (let start = 0; start < chunk.length; start += PIECE_BYTES) {
        yield { content: chunk.subarray(start, start + PIECE_BYTES) };
      }
    }
  }
  const isReadOnce = size === null;
  const reply = await app.ingest(isReadOnce ? requests() : requests, callOptions);
  const { jobId, sourceId, sourceVersion, unchanged } = reply;
  const [remembered = {}, preview] = [reply.rememberedJson, reply.previewJson].map((json) =>
    json.length > 0 ? (decodeJson(json) as JsonObject) : undefined,
  );
  const upload = { jobId, sourceId, sourceVersion, unchanged, remembered, ...(preview && { preview }) };
  return { ...upload, finished: (options = {}) => finished(app, upload, options) };
}

function chunksOf(content: Exclude<Source["content"], string>): Iterable<unknown> | AsyncIterable<unknown> {
  if (content instanceof Uint8Array) return [content];
  return content instanceof Blob ? content.stream() : content;
}

async function finished(
  app: App,
  upload: Omit<Ingested, "finished">,
  options: CallOptions,
): Promise<Finished> {
  if (upload.preview) throw invalid("a dry run has no job to wait for");
  try {
    return await followJob(app, upload.jobId, options);
  } catch (error) {
    if (!(upload.unchanged && error instanceof TelhaError && error.reason === "not_found")) throw error;
    // Jobs are kept for a week, and the version that this upload equals may be older.
    const { sourceId, sourceVersion } = upload;
    const { sources } = await app.listSources({ sourceId, beforeVersion: sourceVersion + 1n }, options);
    return { txTime: new Instant(present(sources[0]?.versions[0]?.txTime)), stats: {} };
  }
}

export async function followJob(
  app: App,
  jobId: string,
  { timeoutMs, ...options }: CallOptions,
): Promise<Finished> {
  const deadlineMs = deadlineAfter(timeoutMs);
  for (const startedMs = Date.now(); Date.now() < deadlineMs;) {
    // Waiting this way adds at most an eighth to the job's time.
    const pauseMs = Math.min(Math.max((Date.now() - startedMs) / 8, 2), LONGEST_POLL_MS);
    const left = timeoutMs && Math.max(deadlineMs - Date.now(), 1);
    const job = present((await app.getJob({ jobId }, { ...options, timeoutMs: left })).job);
    switch (job.state) {
      case JobState.SUCCEEDED:
        return { txTime: new Instant(job.txTime), stats: decodeJson(job.statsJson) as JsonObject };
      case JobState.FAILED: {
        const reason = job.needsConfirmation ? "confirmation_required" : "state_conflict";
        throw new JobError(jobId, reason, `the job failed: ${job.failureReason}`);
      }
      case JobState.CANCELLED:
        throw new JobError(jobId, "cancelled", "the job was cancelled");
      default:
        await pause(Math.min(pauseMs, deadlineMs - Date.now()), options.signal);
    }
  }
  throw new TelhaError("deadline_exceeded", `the job ${jobId} has not finished yet, and goes on`);
}
