// The contract's messages as REST spells them, worked out from their descriptors: a `_json` field is inlined
// under the rest of its name, a time is RFC 3339 with its `_before_epoch` twin folded in, and an enum is a
// lower-case word.

import {
  create,
  type DescField,
  type DescMessage,
  isFieldSet,
  type Message,
  ScalarType,
} from "@bufbuild/protobuf";
import {
  type Interval,
  IntervalSchema,
  type NamedVector,
  NamedVectorSchema,
} from "../gen/telha/v1/telha_pb.js";
import { encodeJson, Verbatim } from "../json.js";
import { fromWire, toWire } from "../time.js";
import { spanOf, vectorsOf } from "../versions.js";
import { interval, namedVectors } from "../writes.js";

export type Form = Record<string, unknown>;

export function formOf(schema: DescMessage, message: Message): Form {
  const fields = message as unknown as Form;
  const form: Form = {};
  for (const field of schema.fields) {
    const value = fields[field.localName];
    if (isTime(field)) {
      const before = fields[`${field.localName}BeforeEpoch`] ?? 0n;
      form[keyOf(field)] = fromWire(value as bigint | undefined, before as bigint);
    } else if (field.message === NamedVectorSchema) {
      if (isFieldSet(message, field)) form[keyOf(field)] = vectorsOf(value as NamedVector[]);
    } else if (isFieldSet(message, field) && !field.name.endsWith("_before_epoch")) {
      form[keyOf(field)] = Array.isArray(value)
        ? value.map((item) => spell(field, item))
        : spell(field, value);
    }
  }
  return form;
}

function spell(field: DescField, value: unknown): unknown {
  if (field.message === IntervalSchema) {
    const { start, end } = spanOf(value as Interval);
    return (value as Interval).startAtCommit ? { end } : { start, end };
  }
  if (field.message) return formOf(field.message, value as Message);
  if (field.enum) return field.enum.value[value as number]?.localName.toLowerCase() ?? value;
  return field.name.endsWith("_json") ? new Verbatim(value as Uint8Array) : value;
}

/** A key that this version of the contract does not have is passed over. */
export function messageOf(schema: DescMessage, form: Form): Message {
  const fields: Form = {};
  for (const field of schema.fields) {
    const value = form[keyOf(field)] ?? undefined;
    if (value === undefined) continue;
    if (isTime(field)) {
      [fields[field.localName], fields[`${field.localName}BeforeEpoch`]] = toWire(value as string);
    } else if (field.message === NamedVectorSchema) {
      // JSON has the shortest digits that give each 32-bit number, not that number's own.
      const named = namedVectors(value as Record<string, number[]>);
      fields[field.localName] = named.map(({ name, values }) => ({ name, values: values.map(Math.fround) }));
    } else {
      const isList = field.fieldKind === "list";
      fields[field.localName] = isList
        ? (value as unknown[]).map((item) => read(field, item))
        : read(field, value);
    }
  }
  return create(schema, fields);
}

function read(field: DescField, value: unknown): unknown {
  if (field.message === IntervalSchema) {
    const { start, end } = value as { start: string; end: string | null };
    return interval({ start, end: end ?? undefined });
  }
  if (field.message) return messageOf(field.message, value as Form);
  if (field.enum) return field.enum.values.find(({ localName }) => localName.toLowerCase() === value)?.number;
  if (field.name.endsWith("_json")) return encodeJson(value);
  return field.scalar === ScalarType.UINT64 ? BigInt(value as number | bigint) : value;
}

function isTime(field: DescField): boolean {
  return field.scalar === ScalarType.UINT64 && field.name.endsWith("_time");
}

function keyOf({ localName }: DescField): string {
  return localName === "sourceRecordTime" ? "sourceTime" : localName.replace(/Json$/, "");
}
