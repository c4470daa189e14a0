// The change feed, as a stream that resumes by itself.

import { type Reason, TelhaError } from "./errors.js";
import type { AppLayerService } from "./gen/telha/v1/telha_pb.js";
import { backoffMs, type CallOptions, isPassing, pause, type Stub } from "./interceptor.js";
import { Instant, type Time, toWire } from "./time.js";
import { recordOf, type RecordVersion, relationshipOf, type RelationshipVersion } from "./versions.js";
import { refuseUnknown } from "./writes.js";

export interface WatchOptions extends Omit<CallOptions, "timeoutMs"> {
  /** Only the ids that have one of these labels or types, before or after the change. */
  labels?: string[];
  /** Start after this transaction time. `new Date()` asks for new changes only. */
  after?: Time;
  /** Start after the item that had this position. */
  afterPosition?: string;
}

/** A commit, or a part of one. With nothing in it, it only tells how far the stream has come. */
export interface Changes {
  txTime: Instant;
  /** Who made the commit, why, and with which credential. */
  actor: string;
  reason: string;
  credential: string;
  /** Store it together with the effect of these changes, and pass it as `afterPosition` to go on. */
  position: string;
  /** Forget every version of these, before applying the rest. */
  erasedIds: string[];
  /** The versions written, deletions too, with their spans as written. */
  records: RecordVersion[];
  relationships: RelationshipVersion[];
  /** The commit goes on in the next item. */
  more: boolean;
  /** Nothing later had been committed. */
  caughtUp: boolean;
}

const CUT_OFF: readonly Reason[] = ["consumer_too_slow", "token_expired"];

export async function* watch(
  app: Stub<typeof AppLayerService>,
  { labels, after, afterPosition, signal, requestId, ...unknown }: WatchOptions,
): AsyncGenerator<Changes, void> {
  refuseUnknown(unknown);
  let request = { labels, afterTxTime: toWire(after)[0], afterPosition };
  let hasBegun = false;
  for (let failures = 0; ;) {
    try {
      for await (const response of app.watchChanges(request, { signal, requestId })) {
        const { actor, reason, credential, position, erasedIds, more, caughtUp } = response;
        request = { labels, afterTxTime: undefined, afterPosition: position };
        [hasBegun, failures] = [true, 0];
        const records = response.records.map(recordOf);
        const relationships = response.relationships.map(relationshipOf);
        const txTime = new Instant(response.txTime);
        yield {
          txTime,
          actor,
          reason,
          credential,
          position,
          erasedIds,
          records,
          relationships,
          more,
          caughtUp,
        };
      }
    } catch (error) {
      // A token that is refused when it is new stays refused.
      const wasCutOff = failures === 0 && error instanceof TelhaError && CUT_OFF.includes(error.reason);
      if (!hasBegun || !(isPassing(error) || wasCutOff)) throw error;
    }
    await pause(backoffMs(++failures), signal);
  }
}
