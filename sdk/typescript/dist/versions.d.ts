import type * as v1 from "./gen/telha/v1/telha_pb.js";
import { type JsonObject, type Properties } from "./json.js";
import { Instant, type Span } from "./time.js";
/** The bytes of a source's text that a version came from. It can be passed to `getSourceText` as it is. */
export interface Provenance {
    sourceId: string;
    sourceVersion: bigint;
    start: bigint;
    end: bigint;
    /** Where a person would look, such as `{line: 7}`. */
    locator: JsonObject;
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
}
export interface RecordVersion<P = Properties> extends Version<P> {
    labels: string[];
}
export interface RelationshipVersion<P = Properties> extends Version<P> {
    type: string;
    fromId: string;
    toId: string;
}
export declare function recordOf(wire: v1.RecordVersion): RecordVersion;
export declare function relationshipOf(wire: v1.RelationshipVersion): RelationshipVersion;
export declare function spanOf(wire: v1.Interval | undefined): Span;
