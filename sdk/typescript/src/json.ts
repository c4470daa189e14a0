// JSON that loses nothing. The built-in functions round long numbers, write NaN as null and a Map as {}.
// Here a value either arrives as it is or is refused, with its pointer.

import { base64Decode, base64Encode } from "@bufbuild/protobuf/wire";
import { Decimal, fitsNumber } from "./decimal.js";
import { invalid, messageOf, type Reason, TelhaError } from "./errors.js";
import { Instant } from "./time.js";

/** An integer beyond `Number.MAX_SAFE_INTEGER` is a bigint, and any other number that would be rounded a Decimal. */
export type Json = null | boolean | number | bigint | Decimal | string | Json[] | JsonObject;
export interface JsonObject {
  [key: string]: Json;
}
/** What a record holds. Only a top-level value can be bytes. */
export type Properties = Record<string, Json | Uint8Array>;

/** Above the server's limit, so that it is met only by a value that contains itself. */
const DEPTH = 200;
/** Every number that could be rounded is long or minute. Text inside strings matches too, which only costs time. */
const DOUBTFUL_NUMBER = /(?:^|[:,[\s])(-?\d(?:[\d.]{15}[\d.eE+-]*|[\d.]{0,14}e-3\d\d))/g;
const INTEGER = /^-?\d+$/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** JSON text that is written as it is. It is parsed first, so that it cannot reach outside its place. */
export class Verbatim {
  constructor(readonly bytes: Uint8Array) {}

  toString(): string {
    const text = decoder.decode(this.bytes);
    try {
      JSON.parse(text);
    } catch (cause) {
      throw invalid(`a field does not hold JSON: ${messageOf(cause)}`, { cause });
    }
    return text;
  }
}

/** Thrown from deep inside a value. Each level adds its key on the way out. */
class Unwritable extends Error {
  pointer = "";
}

interface Rules {
  reason: Reason;
  /** The depth at which bytes may stand. */
  bytesDepth?: number;
  /** A member that is undefined is refused, where otherwise it is left out. */
  isFilter?: boolean;
}

export function encodeJson(value: unknown): Uint8Array {
  return encode(value, { reason: "input_invalid" });
}

export function encodeProperties(properties: object | undefined): Uint8Array {
  return encode(properties ?? {}, { reason: "input_invalid", bytesDepth: 1 });
}

export function encodeQuery(query: object): Uint8Array {
  return encode(query, { reason: "query_invalid" });
}

function encode(value: unknown, rules: Rules): Uint8Array {
  try {
    return encoder.encode(write(value, rules, 0));
  } catch (error) {
    if (!(error instanceof Unwritable)) throw error;
    const { message, pointer } = error;
    throw new TelhaError(rules.reason, pointer ? `${message}, at ${pointer}` : message, { pointer });
  }
}

function write(value: unknown, rules: Rules, depth: number): string {
  switch (typeof value) {
    case "string":
      return JSON.stringify(value);
    case "boolean":
    case "bigint":
      return String(value);
    case "number":
      return writeNumber(value);
    case "object":
      return value === null ? "null" : writeObject(value, rules, depth);
    default:
      throw new Unwritable(`JSON cannot hold ${value === undefined ? "undefined" : `a ${typeof value}`}`);
  }
}

function writeNumber(value: number): string {
  if (!Number.isFinite(value)) throw new Unwritable(`JSON cannot hold ${value}`);
  if (Object.is(value, -0)) return "-0.0";
  // In plain digits, 2 ** 60 would come back as a bigint.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
}

function writeObject(value: object, rules: Rules, depth: number): string {
  if (depth > DEPTH) throw new Unwritable("the value contains itself, or is nested too deeply");
  if (Array.isArray(value)) {
    return `[${Array.from(value, (item, index) => writeMember(String(index), item, rules, depth)).join()}]`;
  }
  if (value instanceof Float32Array || value instanceof Float64Array)
    return writeObject([...value], rules, depth);
  if (value instanceof Verbatim || value instanceof Decimal) return String(value);
  // A moment is spelled the same whether it comes as an Instant or as a Date.
  if (value instanceof Instant && value.micros % 1000n === 0n)
    return writeObject(value.toDate(), rules, depth);
  if (value instanceof Uint8Array) {
    if (depth !== rules.bytesDepth) throw new Unwritable("only a top-level property can hold bytes");
    return `{"$bytes":"${base64Encode(value)}"}`;
  }
  if ("toJSON" in value && typeof value.toJSON === "function") {
    const form = (value as { toJSON(): unknown }).toJSON();
    if (value instanceof Date && form === null) throw new Unwritable("the Date is invalid");
    return write(form, rules, depth + 1);
  }
  const kind = Object.prototype.toString.call(value);
  if (kind !== "[object Object]") throw new Unwritable(`JSON cannot hold a ${kind.slice(8, -1)}`);

  let text = "";
  for (const key of Object.keys(value)) {
    const member = (value as Record<string, unknown>)[key];
    if (member === undefined && !rules.isFilter) continue;
    const inner = narrows(key, rules) ? { ...rules, isFilter: true } : rules;
    text += `${text && ","}${JSON.stringify(key)}:${writeMember(key, member, inner, depth)}`;
  }
  return `{${text}}`;
}

/** Leaving `owner` out of `where: {owner: undefined}` would match everyone's records. */
function narrows(key: string, rules: Rules): boolean {
  return rules.reason === "query_invalid" && (key === "where" || key === "edgeWhere");
}

function writeMember(key: string, value: unknown, rules: Rules, depth: number): string {
  try {
    return write(value, rules, depth + 1);
  } catch (error) {
    if (error instanceof Unwritable) {
      error.pointer = `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}${error.pointer}`;
    }
    throw error;
  }
}

/** Reads a field named `*Json`. An empty one stands for `{}`. */
export function decodeJson(bytes: Uint8Array): Json {
  if (bytes.length === 0) return {};
  const text = decoder.decode(bytes);
  const rounded = JSON.parse(text) as Json;
  if (!mayBeRounded(text)) return rounded;
  const quoted = text.replace(STRING_OR_NUMBER, (token) =>
    token.startsWith('"') || isExact(token) ? token : `"${token}"`,
  );
  return restoreNumbers(rounded, JSON.parse(quoted) as Json);
}

function mayBeRounded(text: string): boolean {
  DOUBTFUL_NUMBER.lastIndex = 0;
  for (let found; (found = DOUBTFUL_NUMBER.exec(text));) {
    if (!isExact(found[1] ?? "")) return true;
  }
  return false;
}

function isExact(token: string): boolean {
  return INTEGER.test(token) ? Number.isSafeInteger(Number(token)) : fitsNumber(token);
}

/** The two trees differ only where a number was put in quotes. */
function restoreNumbers(rounded: Json, quoted: Json): Json {
  if (typeof rounded === "number" && typeof quoted === "string") {
    return INTEGER.test(quoted) ? BigInt(quoted) : new Decimal(quoted);
  }
  if (typeof rounded === "object" && rounded !== null) {
    const members = rounded as JsonObject;
    for (const [key, member] of Object.entries(members)) {
      members[key] = restoreNumbers(member, (quoted as JsonObject)[key] ?? null);
    }
  }
  return rounded;
}

/** Turns the named properties from base64 into bytes, in place. */
export function restoreBytes(properties: Properties, names: readonly string[]): Properties {
  for (const name of names) {
    const text = properties[name];
    if (typeof text === "string") properties[name] = base64Decode(text);
  }
  return properties;
}
