// Undoes commits, and waits for the job if that outlasts the call.

import { type Difference, differencePage } from "./differences.js";
import type { AppLayerService } from "./gen/telha/v1/telha_pb.js";
import { followJob } from "./ingestion.js";
import type { Stub } from "./interceptor.js";
import { commitFields, type WriteOptions } from "./records.js";
import { Instant, type Time, toWire } from "./time.js";
import type { Version } from "./versions.js";
import { refuseUnknown } from "./writes.js";

/** One commit, by its transaction time; or every commit after a time, perhaps only for some labels and types. */
export type Revert = (
  { txTime: Time; to?: undefined; labels?: undefined } | { txTime?: undefined; to: Time; labels?: string[] }
) & {
  /** Without it nothing is written, and the result says what would change. */
  confirm?: boolean;
};

export interface Reverted {
  /** Of the new commit. Absent without `confirm`, and if there was nothing to undo. */
  txTime?: Instant;
  records: number;
  relationships: number;
  /** The names of the sources whose releases change. At most 100. */
  sources: string[];
  /** Without `confirm`: the first differences. */
  differences: Difference<Version>[];
  /** Without `confirm`: the first 100 reasons why it would be refused. */
  conflicts: RevertConflict[];
  /** False if a preview met its deadline, and so has seen only a part. */
  complete: boolean;
}

export interface RevertConflict {
  /** Of a record, a relationship or a source. */
  id: string;
  /** Those that both commits changed. Empty if it concerns the whole. */
  properties: string[];
  /** The other commit. */
  txTime?: Instant;
  message: string;
}

export async function revert(
  app: Stub<typeof AppLayerService>,
  { txTime, to, labels, confirm, ...unknown }: Revert,
  options: WriteOptions,
): Promise<Reverted> {
  refuseUnknown(unknown);
  const times = { txTime: toWire(txTime)[0], toTxTime: toWire(to)[0] };
  const request = { ...times, labels, confirm, ...commitFields(options) };
  let reply = await app.revert(request, options);
  if (reply.jobId !== "" && !reply.complete) {
    const { txTime, stats } = await followJob(app, reply.jobId, options);
    const listed = (stats.sources as string[]).map((sourceId) => app.listSources({ sourceId }, options));
    const sources = (await Promise.all(listed)).map((page) => page.sources[0]?.name ?? "");
    const counts = {
      records: BigInt(stats.records as number),
      relationships: BigInt(stats.relationships as number),
    };
    reply = { ...reply, ...counts, txTime: txTime.micros, sources, complete: true };
  }
  const timed = (micros: bigint | undefined) => (micros === undefined ? {} : { txTime: new Instant(micros) });
  return {
    ...timed(reply.txTime),
    records: Number(reply.records),
    relationships: Number(reply.relationships),
    sources: reply.sources,
    differences: reply.deltaJson.length > 0 ? differencePage(reply).rows : [],
    conflicts: reply.conflicts.map(({ id, properties, message, txTime }) => {
      return { id, properties, message, ...timed(txTime) };
    }),
    complete: reply.complete,
  };
}
