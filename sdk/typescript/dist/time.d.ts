/** A Date, an Instant, RFC 3339, a date such as `"2024-03-01"` (midnight UTC), or microseconds since 1970. */
export type Time = Date | Instant | string | bigint;
/** From `start` up to but not including `end`. With no `end`, it never ends. */
export interface Span<T extends Time = Instant> {
    start: T;
    end?: T;
}
/** A moment, to the microsecond. Compare with `<`, `>` and `equals`. */
export declare class Instant {
    readonly micros: bigint;
    /** @param micros Microseconds since 1970-01-01 UTC. */
    constructor(micros: bigint);
    static from(time: Time): Instant;
    /** Rounded down to the millisecond. */
    toDate(): Date;
    equals(other: Time): boolean;
    /** RFC 3339 in UTC, with a fraction only where there is one. */
    toString(): string;
    toJSON(): string;
    [Symbol.toPrimitive](hint: string): bigint | string;
}
/** The wire's fields are unsigned, so a time is a pair: how long since 1970, and how long before. */
export declare function toWire(time: Time | undefined): [since: bigint | undefined, before: bigint];
export declare function fromWire(since: bigint | undefined, before: bigint): Instant | undefined;
