// A query's page, with what its walks reached put on the records that they began at.

import type * as v1 from "./gen/telha/v1/telha_pb.js";
import { decodeJson, encodeQuery, type JsonObject, type Properties } from "./json.js";
import type { AnyQuery, Coordinate } from "./query.js";
import { type Page, pageRows } from "./results.js";
import { Instant } from "./time.js";
import { recordOf, type RecordVersion, relationshipOf, type RelationshipVersion } from "./versions.js";

/** What one entry of `expand` reached from one record. */
export interface Related {
  /** Nearest first. */
  records: (RecordVersion & { hops: number })[];
  /** Those walked, if the entry sets `edges`. */
  relationships: RelationshipVersion[];
  /** The walk had more to return. */
  truncated: boolean;
}

export interface Found<P = Properties> extends RecordVersion<P> {
  /** One for each entry of `expand`. */
  related?: Related[];
  /** In a ranked search. */
  score?: number;
}

/** The values that a `$sum` or `$avg` met, in all groups, that are not numbers. */
export interface LeftOut {
  metric: string;
  count: number;
  types: string[];
}

export interface QueryPage<Row> extends Page<Row> {
  /** The times that were read. Spread it into another query to read the same state. */
  readonly coordinate: Coordinate<Instant>;
  stats: { scanned: number; elapsedMicros: number; partial: boolean; plan: string };
  leftOut: LeftOut[];
}

export function queryJson(
  query: { limit?: number; vector?: object; text?: object },
  cursor: string | undefined,
): Uint8Array {
  // In a ranking `limit` is how many of the best are wanted, which is part of the question.
  const isRanking = query.vector ?? query.text;
  return encodeQuery({ ...query, limit: isRanking ? query.limit : pageRows(query.limit), cursor });
}

export function queryPage(query: AnyQuery, reply: v1.QueryResponse): QueryPage<object> {
  const { scanned = 0n, elapsedMicros = 0n, partial = false, plan = "" } = reply.stats ?? {};
  return {
    rows: rowsOf(query, reply),
    nextCursor: reply.nextCursor,
    stats: { scanned: Number(scanned), elapsedMicros: Number(elapsedMicros), partial, plan },
    leftOut: reply.leftOut.map(({ metric, count, types }) => ({ metric, count: Number(count), types })),
    // Few callers want it, and reading its times would cost every one of them.
    get coordinate() {
      const times = Object.entries(decodeJson(reply.coordinateJson) as JsonObject);
      return Object.fromEntries(
        times.flatMap(([key, time]) => (typeof time === "string" ? [[key, Instant.from(time)]] : [])),
      );
    },
  };
}

function rowsOf(query: AnyQuery, reply: v1.QueryResponse): object[] {
  if (reply.aggregatesJson.length > 0) return decodeJson(reply.aggregatesJson) as JsonObject[];
  if (query.of === "relationships") return reply.relationships.map(relationshipOf);
  const records: Found[] = reply.records.map(recordOf);
  if (reply.primaryScores.length > 0) {
    records.forEach((record, index) => (record.score = reply.primaryScores[index]));
  }
  if ("expand" in query && query.expand) {
    const groups = new Map(reply.related.map((group) => [`${group.recordId} ${group.expandIndex}`, group]));
    for (const record of records) {
      record.related = query.expand.map((_, index) => relatedOf(groups.get(`${record.id} ${index}`)));
    }
  }
  return records;
}

function relatedOf(group: v1.RelatedGroup | undefined): Related {
  const { records = [], hops = [], relationships = [], truncated = false } = group ?? {};
  return {
    records: records.map((record, index) => Object.assign(recordOf(record), { hops: hops[index] ?? 0 })),
    relationships: relationships.map(relationshipOf),
    truncated,
  };
}
