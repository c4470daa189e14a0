// What reads return: the wire's versions, with their JSON parsed and their times as Instants.

import type * as v1 from "./gen/telha/v1/telha_pb.js";
import { decodeJson, type Json, type JsonObject, type Properties, restoreBytes } from "./json.js";
import { fromWire, Instant, type Span } from "./time.js";

/** The bytes of a source's text that a version came from. It can be passed to `getSourceText` as it is. */
export interface Provenance {
  sourceId: string;
  sourceVersion: bigint;
  start: bigint;
  end: bigint;
  /** Where a person would look, such as `{line: 7}`. */
  locator: JsonObject;
}

export interface PropertyChange {
  /** Dotted, as in `where`, or `$labels`. */
  path: string;
  before?: Json;
  after?: Json;
}

export interface Version<P = Properties> {
  id: string;
  properties: P;
  /** From a query, the widest span in which this is the answer. From history, the span as written. */
  validTime: Span;
  txTime: Instant;
  /** The id's last write over any span. Pass it as `expectedTxTime` to write only if nobody else has. */
  lastTxTime: Instant;
  sourceTime?: Instant;
  /** Only history has deletions. */
  deleted: boolean;
  provenance: Provenance[];
  /** Who made its commit, why, and with which credential. Only history has these. */
  actor?: string;
  reason?: string;
  credential?: string;
  /** From history with `withChanges`: how it differs from what held at its start before its commit. */
  changes?: PropertyChange[];
  /** There were too many changes to list. */
  changesTruncated?: boolean;
}

export interface RecordVersion<P = Properties> extends Version<P> {
  labels: string[];
  /** By name. Only from a query with `withVectors`. */
  vectors?: Record<string, number[]>;
}

export interface RelationshipVersion<P = Properties> extends Version<P> {
  type: string;
  fromId: string;
  toId: string;
}

/** Where a part of a patch stopped, because its value changes there. */
export interface PatchStop {
  id: string;
  /** One of these three says which part. */
  property?: string;
  vector?: string;
  labels?: boolean;
  stopTime: Instant;
}

export function stopOf(wire: v1.PatchStop): PatchStop {
  const { id, property, vector, labels } = wire;
  const part = property !== undefined ? { property } : vector !== undefined ? { vector } : { labels };
  return { id, ...part, stopTime: fromWire(wire.stopTime, wire.stopTimeBeforeEpoch) ?? new Instant(0n) };
}

export function recordOf(wire: v1.RecordVersion): RecordVersion {
  const record: RecordVersion = withVersion({ id: wire.id, labels: wire.labels }, wire);
  if (wire.vectors.length > 0) record.vectors = vectorsOf(wire.vectors);
  return record;
}

export function vectorsOf(wire: readonly v1.NamedVector[]): Record<string, number[]> {
  return Object.fromEntries(wire.map(({ name, values }) => [name, values]));
}

export function relationshipOf(wire: v1.RelationshipVersion): RelationshipVersion {
  return withVersion({ id: wire.id, type: wire.type, fromId: wire.fromId, toId: wire.toId }, wire);
}

/** Fills in `head` itself, which costs far less than copying it, on every row of every page. */
function withVersion<Head>(head: Head, wire: v1.RecordVersion | v1.RelationshipVersion): Head & Version {
  const version = head as Head & Version;
  version.properties = restoreBytes(decodeJson(wire.propertiesJson) as Properties, wire.bytesProperties);
  version.validTime = spanOf(wire.validTime);
  version.txTime = new Instant(wire.txTime);
  version.lastTxTime = new Instant(wire.lastTxTime);
  const sourceTime = fromWire(wire.sourceRecordTime, wire.sourceRecordTimeBeforeEpoch);
  if (sourceTime) version.sourceTime = sourceTime;
  version.deleted = wire.deleted;
  version.provenance = wire.provenance.map(provenanceOf);
  const { actor, reason, credential, changesJson, changesTruncated } = wire;
  if (credential) Object.assign(version, { actor, reason, credential });
  if (changesJson.length > 0) Object.assign(version, { changes: decodeJson(changesJson), changesTruncated });
  return version;
}

export function spanOf(wire: v1.Interval | undefined): Span {
  const start = fromWire(wire?.start, wire?.startBeforeEpoch ?? 0n) ?? new Instant(0n);
  const end = fromWire(wire?.end, wire?.endBeforeEpoch ?? 0n);
  return end ? { start, end } : { start };
}

function provenanceOf({ sourceId, sourceVersion, start, end, locatorJson }: v1.Provenance): Provenance {
  return { sourceId, sourceVersion, start, end, locator: decodeJson(locatorJson) as JsonObject };
}
