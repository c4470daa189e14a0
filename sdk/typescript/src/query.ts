// The query language as types. A query is sent as it is written, and the server is what checks it.

import type { Decimal } from "./decimal.js";
import type { Json, Properties } from "./json.js";
import type { Instant, Span, Time } from "./time.js";

export type Vector = readonly number[] | Float32Array | Float64Array;

/** Where in time to read. Each that is left out means now. */
export interface Coordinate<T extends Time = Time> {
  /** What was true in the world then. */
  atValidTime?: T;
  /** As far as Telha knew then. */
  atTxTime?: T;
  /** As far as the sources had recorded then. */
  atSourceTime?: T;
}

type Numeric = number | bigint | Decimal;

/** A value that a property of type `T` may be compared with. A list matches by any of its items. */
type Operand<T> =
  | null
  | (T extends readonly (infer Item)[] ? T | Item : T extends Numeric ? Numeric : T)
  | (T extends string ? Date | Instant : never);

export interface Operators<T = Json> {
  $eq?: Operand<T>;
  $ne?: Operand<T>;
  $gt?: Operand<T>;
  $gte?: Operand<T>;
  $lt?: Operand<T>;
  $lte?: Operand<T>;
  $in?: readonly Operand<T>[];
  $nin?: readonly Operand<T>[];
  $all?: readonly Operand<T>[];
  $exists?: boolean;
  $size?: number;
  $elemMatch?: Where | Operators;
  $regex?: string;
  $options?: string;
  $not?: Operators<T>;
}

export type Condition<T = Json> = Operand<T> | Operators<T>;

/** A top-level property, or a dotted path into one. */
export type Path<P> = (keyof P & string) | `${keyof P & string}.${string}`;

interface Junctions<P> {
  $and?: readonly Where<P>[];
  $or?: readonly Where<P>[];
  $nor?: readonly Where<P>[];
}

/** With no type for the properties, any name and any value pass. */
interface LooseWhere {
  [path: string]: Condition | readonly LooseWhere[];
}

/** MongoDB's filter language. */
export type Where<P = Properties> = string extends keyof P
  ? LooseWhere
  : { [Name in keyof P]?: Condition<NonNullable<P[Name]>> } & {
      [Name in `${keyof P & string}.${string}`]?: Condition;
    } & Junctions<P>;

/** Steps along relationships. */
export interface Walk {
  type?: string | readonly string[];
  edgeWhere?: Where;
  /** `out` unless given. */
  direction?: "out" | "in" | "both";
  /** The most hops. 1 unless given. */
  depth?: number;
}

export interface Expand extends Walk {
  find?: string | readonly string[];
  where?: Where;
  select?: readonly string[];
  limit?: number;
  /** Also return the relationships that were walked. */
  edges?: boolean;
}

export type Metric =
  | { $count: Record<string, never> }
  | { $sum: string }
  | { $avg: string }
  | { $min: string }
  | { $max: string }
  | { $countDistinct: string };

export interface Aggregate<P = Properties> {
  groupBy?: readonly Path<P>[];
  metrics?: Record<string, Metric>;
}

export interface Order<Field extends string = string> {
  field: Field;
  direction?: "asc" | "desc";
}

/** What queries and comparisons share. */
interface Selection<P> {
  /** A label, or any of several. For relationships, their type. */
  find?: string | readonly string[];
  where?: Where<P>;
  /** Every span that overlaps this one, a row each. `{}` is all time. */
  duringValidTime?: Partial<Span<Time>>;
  /** The most rows to return. Without it, all of them. */
  limit?: number;
  /** A page's `nextCursor`, to go on from there. */
  cursor?: string;
}

interface BaseQuery<P> extends Selection<P>, Coordinate {
  ids?: readonly string[];
}

export interface Query<P = Properties> extends BaseQuery<P> {
  of?: "records";
  /** Only the records that this walk reaches. */
  reachableFrom?: Walk & { ids: readonly string[]; minDepth?: number };
  /** Walks from each result. What they reach is in its `related`. */
  expand?: readonly Expand[];
  /** Rank by a text index. `limit` is then how many of the best, and each has its `score`. */
  text?: { query: string };
  /** Rank by cosine similarity to a vector, or to text that the server embeds. With `text`, both are fused. */
  vector?: { name?: string; exact?: boolean } & ({ near: Vector } | { text: string });
  withVectors?: boolean;
  orderBy?: readonly Order<Path<P>>[];
  select?: readonly Path<P>[];
}

export interface RelationshipQuery<P = Properties> extends BaseQuery<P> {
  of: "relationships";
  fromId?: string;
  toId?: string;
  orderBy?: readonly Order<Path<P>>[];
  select?: readonly Path<P>[];
}

export type AggregateQuery<P = Properties> = (
  | Omit<Query<P>, "orderBy" | "select" | "expand" | "text" | "vector" | "withVectors">
  | Omit<RelationshipQuery<P>, "orderBy" | "select">
) & { aggregate: Aggregate<P>; orderBy?: readonly Order[] };

export type AnyQuery = Query | RelationshipQuery | AggregateQuery;

/** At least one of the three times. */
export type Pinned = { atValidTime: Time } | { atTxTime: Time } | { atSourceTime: Time };

export interface Comparison<P = Properties> extends Selection<P> {
  baseline: Coordinate;
  comparison: Coordinate;
}
