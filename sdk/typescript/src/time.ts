// Telha counts microseconds and a Date holds milliseconds. A transaction time rounded to a Date would fall
// before its own commit, so times come back as Instants, which can be passed in again unchanged.

import { invalid } from "./errors.js";

/** A Date, an Instant, RFC 3339, a date such as `"2024-03-01"` (midnight UTC), or microseconds since 1970. */
export type Time = Date | Instant | string | bigint;

/** From `start` up to but not including `end`. With no `end`, it never ends. */
export interface Span<T extends Time = Instant> {
  start: T;
  end?: T;
}

const FORMS =
  'Pass a Date, an Instant, RFC 3339 ("2024-03-01T12:00:00Z"), a date ("2024-03-01"), or microseconds as a bigint.';
const RFC_3339 = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(?:\.(\d+))?)?(Z|[+-]\d\d:\d\d))?$/i;
const EARLIEST_MICROS = -62_135_596_800_000_000n;
const LATEST_MICROS = 253_402_300_799_999_999n;
/** A smaller integer is surely a year, seconds or milliseconds. */
const SMALLEST_PLAUSIBLE_MICROS = 10_000_000_000_000n;

/** A moment, to the microsecond. Compare with `<`, `>` and `equals`. */
export class Instant {
  /** @param micros Microseconds since 1970-01-01 UTC. */
  constructor(readonly micros: bigint) {}

  static from(time: Time): Instant {
    const micros = microsOf(time);
    if (micros < EARLIEST_MICROS || micros > LATEST_MICROS) {
      throw invalid(`${micros} microseconds lies outside the years 1 to 9999`, { guidance: FORMS });
    }
    return new Instant(micros);
  }

  /** Rounded down to the millisecond. */
  toDate(): Date {
    return new Date(Number((this.micros - remainder(this.micros, 1000n)) / 1000n));
  }

  equals(other: Time): boolean {
    return this.micros === microsOf(other);
  }

  /** RFC 3339 in UTC, with a fraction only where there is one. */
  toString(): string {
    const fraction = String(remainder(this.micros, 1_000_000n)).padStart(6, "0").replace(/0+$/, "");
    return `${this.toDate().toISOString().slice(0, 19)}${fraction && "."}${fraction}Z`;
  }

  toJSON(): string {
    return this.toString();
  }

  [Symbol.toPrimitive](hint: string): bigint | string {
    return hint === "number" ? this.micros : this.toString();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

/** Never negative, unlike `%`, so that times before 1970 round down too. */
function remainder(value: bigint, divisor: bigint): bigint {
  return ((value % divisor) + divisor) % divisor;
}

function microsOf(time: unknown): bigint {
  if (time instanceof Instant) return time.micros;
  if (time instanceof Date && !Number.isNaN(time.getTime())) return BigInt(time.getTime()) * 1000n;
  if (typeof time === "string") return parse(time);
  if (typeof time !== "bigint") throw invalid(`${String(time)} is not a time`, { guidance: FORMS });
  if (time !== 0n && time > -SMALLEST_PLAUSIBLE_MICROS && time < SMALLEST_PLAUSIBLE_MICROS) {
    throw invalid(`${time} looks like a year, seconds or milliseconds, not microseconds`, {
      guidance: FORMS,
    });
  }
  return time;
}

function parse(text: string): bigint {
  const [, date = "", clock = "00:00", second = "00", fraction = "", offset = "Z"] =
    RFC_3339.exec(text) ?? [];
  const local = `${date}T${clock}:${second}`;
  const millis = Date.parse(local + offset.toUpperCase());
  // Date.parse takes February 30 for a day in March.
  if (Number.isNaN(millis) || !new Date(`${local}Z`).toISOString().startsWith(local)) {
    throw invalid(`${JSON.stringify(text)} is not a date, or a time with its offset`, { guidance: FORMS });
  }
  return withFraction(millis, fraction);
}

function withFraction(millis: number, fraction: string): bigint {
  return BigInt(millis) * 1000n + BigInt(fraction.slice(0, 6).padEnd(6, "0"));
}

/** A time as the server writes it, in UTC. A page holds thousands, and they need no checking. */
export function instantOf(text: string): Instant {
  return new Instant(withFraction(Date.parse(`${text.slice(0, 19)}Z`), text.slice(20, -1)));
}

/** The wire's fields are unsigned, so a time is a pair: how long since 1970, and how long before. */
export function toWire(time: Time | undefined): [since: bigint | undefined, before: bigint] {
  if (time === undefined) return [undefined, 0n];
  const { micros } = Instant.from(time);
  return micros < 0n ? [0n, -micros] : [micros, 0n];
}

export function fromWire(since: bigint | undefined, before: bigint): Instant | undefined {
  if (before !== 0n) return new Instant(-before);
  return since === undefined ? undefined : new Instant(since);
}
