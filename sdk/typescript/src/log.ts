// The log of a tenant's commits.

import type { AppLayerService } from "./gen/telha/v1/telha_pb.js";
import type { CallOptions, Stub } from "./interceptor.js";
import { pageRows, Results } from "./results.js";
import { Instant, type Time, toWire } from "./time.js";
import { refuseUnknown } from "./writes.js";

export interface LogOptions extends CallOptions {
  /** Only the commits that wrote this record or relationship. */
  id?: string;
  /** Only those that wrote something with this label or type. */
  label?: string;
  actor?: string;
  /** Only those at or after this transaction time. */
  since?: Time;
  /** Only those at or before it. */
  until?: Time;
  /** The most commits to return. Without it, all of them. */
  limit?: number;
  cursor?: string;
}

export interface LogEntry {
  txTime: Instant;
  actor: string;
  /** Empty if none was given, or if it has been erased. */
  reason: string;
  /** The audience and the key behind the token, such as `app:root-key`. */
  credential: string;
  recordCount: number;
  relationshipCount: number;
  /** Up to 10 of the ids that it wrote. */
  ids: string[];
  /** The labels and types of those. */
  labels: string[];
  /** It erased versions, and wrote none. */
  erasure: boolean;
}

export function log(app: Stub<typeof AppLayerService>, options: LogOptions): Results<LogEntry> {
  const { id, label, actor, since, until, limit, cursor, timeoutMs, signal, requestId, ...unknown } = options;
  refuseUnknown(unknown);
  const filters = { id, label, actor, sinceTxTime: toWire(since)[0], untilTxTime: toWire(until)[0] };
  const read = async (cursor: string | undefined) => {
    const request = { ...filters, limit: pageRows(limit), cursor };
    const { commits, nextCursor } = await app.listCommits(request, { timeoutMs, signal, requestId });
    const rows = commits.map((commit) => ({
      txTime: new Instant(commit.txTime),
      actor: commit.actor,
      reason: commit.reason,
      credential: commit.credential,
      recordCount: Number(commit.recordCount),
      relationshipCount: Number(commit.relationshipCount),
      ids: commit.ids,
      labels: commit.labels,
      erasure: commit.erasure,
    }));
    return { rows, nextCursor };
  };
  return new Results(read, { limit, cursor });
}
