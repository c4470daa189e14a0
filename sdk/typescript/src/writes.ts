// What writes take, and how each becomes the contract's message.

import { invalid } from "./errors.js";
import { encodeProperties } from "./json.js";
import type { Vector } from "./query.js";
import { Instant, type Span, type Time, toWire } from "./time.js";

interface Timed {
  /** When it is true. From the commit on, unless given. */
  validTime?: Partial<Span<Time>>;
  /** When the source recorded it, for imported history. */
  sourceTime?: Time;
}

export interface NewRecord<P extends object = object> extends Timed {
  /** A UUID, or `Label/key`. The server makes one unless it is given. */
  id?: string;
  labels: readonly string[];
  properties?: P;
  /** By name. Without any, the record keeps those that it has. */
  vectors?: Record<string, Vector>;
  /** If the id exists, replace whatever the span holds. */
  upsert?: boolean;
  /** Those that leave this record. Each has the record's span unless it gives its own. */
  relationships?: readonly {
    type: string;
    targetId: string;
    properties?: object;
    validTime?: Partial<Span<Time>>;
  }[];
}

export interface NewRelationship extends Timed {
  id?: string;
  type: string;
  fromId: string;
  toId: string;
  properties?: object;
  upsert?: boolean;
}

export interface Deletion extends Timed {
  /** When it is no longer true. From the commit on, unless given. */
  validTime?: Partial<Span<Time>>;
  /** Fail with `version_conflict` if the id was written after this. Take it from `lastTxTime`. */
  expectedTxTime?: Time;
}

export interface Change extends Timed, Pick<Deletion, "expectedTxTime"> {
  /** They stay unless given. */
  labels?: readonly string[];
  /** A patch adds or replaces these, and an update makes them the only ones. Without any, they stay. */
  vectors?: Record<string, Vector>;
}

export interface Patching extends Change {
  /** With no end, a property holds until its value next changes. This covers those changes too. */
  overwriteLater?: boolean;
  /** Numbers to add over the whole span, nested as the properties are. A missing property counts as 0. */
  increments?: object;
}

export interface Replacement extends Change {
  /** Let the span cover a deletion. Needs `validTime`. */
  revive?: boolean;
}

/** An id that must not have been written after a time, or must not be visible now. */
export type Expectation = { id: string; expectedTxTime: Time } | { id: string; absent: true };

/** One commit. Its lists are applied in this order. */
export interface Batch {
  /** If one does not hold, the batch fails with `version_conflict`. */
  expect?: readonly Expectation[];
  records?: readonly NewRecord[];
  updates?: readonly (Patching &
    Replacement & { id: string; patch?: boolean } & (
      { properties: object } | { properties?: object; increments: object }
    ))[];
  relationships?: readonly NewRelationship[];
  deletes?: readonly (Deletion & { id: string })[];
  /** Have the reply give the versions that were written. */
  returnWritten?: boolean;
}

type Update = NonNullable<Batch["updates"]>[number];

export function recordInput(record: NewRecord) {
  const { id, labels, properties, vectors, upsert, relationships, validTime, sourceTime, ...unknown } =
    record;
  refuseUnknown(unknown);
  const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
  return {
    id,
    labels: listOf(labels),
    vectors: vectors && namedVectors(vectors),
    propertiesJson: encodeProperties(properties),
    upsert,
    validTime: interval(validTime),
    sourceRecordTime,
    sourceRecordTimeBeforeEpoch,
    relationships: relationships?.map(({ type, targetId, properties, validTime, ...unknown }) => {
      refuseUnknown(unknown);
      return { type, targetId, propertiesJson: encodeProperties(properties), validTime: interval(validTime) };
    }),
  };
}

export function relationshipInput(relationship: NewRelationship) {
  const { id, type, fromId, toId, properties, upsert, validTime, sourceTime, ...unknown } = relationship;
  refuseUnknown(unknown);
  const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
  return {
    id,
    type,
    fromId,
    toId,
    propertiesJson: encodeProperties(properties),
    upsert,
    validTime: interval(validTime),
    sourceRecordTime,
    sourceRecordTimeBeforeEpoch,
  };
}

export function updateInput(update: Update) {
  const {
    id,
    labels,
    increments,
    properties = increments && {},
    vectors,
    patch,
    overwriteLater,
    revive,
    expectedTxTime,
    validTime,
    sourceTime,
    ...unknown
  } = update;
  refuseUnknown(unknown);
  // On the wire it would stand for {}, and a replacement would empty the record.
  if (Object(properties) !== properties) throw invalid("an update needs an object of properties");
  const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
  return {
    id,
    labels: listOf(labels ?? []),
    vectors: vectors && namedVectors(vectors),
    propertiesJson: encodeProperties(properties),
    incrementsJson: increments && encodeProperties(increments),
    patch,
    overwriteLater,
    revive,
    expectedTxTime: txMicros(expectedTxTime),
    validTime: interval(validTime),
    sourceRecordTime,
    sourceRecordTimeBeforeEpoch,
  };
}

export function deleteInput(deletion: Deletion & { id: string }) {
  const { id, validTime, sourceTime, expectedTxTime, ...unknown } = deletion;
  refuseUnknown(unknown);
  const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
  return {
    id,
    validTime: interval(validTime),
    expectedTxTime: txMicros(expectedTxTime),
    sourceRecordTime,
    sourceRecordTimeBeforeEpoch,
  };
}

function expectationInput(expectation: { id: string; expectedTxTime?: Time; absent?: boolean }) {
  const { id, expectedTxTime, absent, ...unknown } = expectation;
  refuseUnknown(unknown);
  return { id, expectedTxTime: txMicros(expectedTxTime), absent };
}

export function batchInput({
  records,
  updates,
  relationships,
  deletes,
  expect,
  returnWritten,
  ...unknown
}: Batch) {
  refuseUnknown(unknown);
  return {
    expect: expect?.map(expectationInput),
    returnWritten,
    records: records?.map(recordInput),
    updates: updates?.map(updateInput),
    relationships: relationships?.map(relationshipInput),
    deletes: deletes?.map(deleteInput),
  };
}

export function interval(span: Partial<Span<Time>> | undefined) {
  if (span === undefined) return undefined;
  // A Date has no keys either, and would pass for a span from the commit on.
  if (Object.prototype.toString.call(span) !== "[object Object]") throw invalid("validTime is {start, end}");
  const { start: from, end: to, ...unknown } = span;
  const [start, startBeforeEpoch] = toWire(from);
  refuseUnknown(unknown);
  const [end, endBeforeEpoch] = toWire(to);
  return { start, startBeforeEpoch, startAtCommit: start === undefined, end, endBeforeEpoch };
}

export function namedVectors(vectors: Record<string, Vector>) {
  return Object.entries(vectors).map(([name, values]) => ({ name, values: Array.from(values) }));
}

function txMicros(time: Time | undefined): bigint | undefined {
  return time === undefined ? undefined : Instant.from(time).micros;
}

/** Text is iterable too, and would become a label for each letter. */
function listOf(labels: readonly string[]): string[] {
  if (!Array.isArray(labels)) throw invalid('labels must be a list, as in ["Person"]');
  return labels as string[];
}

/** JavaScript has no compiler to catch `validtime`, and the write would cover another span. */
export function refuseUnknown(rest: object): void {
  for (const key in rest) throw invalid(`unknown key ${JSON.stringify(key)}`);
}
