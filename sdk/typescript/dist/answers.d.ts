import type * as v1 from "./gen/telha/v1/telha_pb.js";
import { type Properties } from "./json.js";
import type { AnyQuery, Coordinate } from "./query.js";
import { type Page } from "./results.js";
import { Instant } from "./time.js";
import { type RecordVersion, type RelationshipVersion } from "./versions.js";
/** What one entry of `expand` reached from one record. */
export interface Related {
    /** Nearest first. */
    records: (RecordVersion & {
        hops: number;
    })[];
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
export interface QueryPage<Row> extends Page<Row> {
    /** The times that were read. Spread it into another query to read the same state. */
    readonly coordinate: Coordinate<Instant>;
    stats: {
        scanned: number;
        elapsedMicros: number;
        partial: boolean;
        plan: string;
    };
}
export declare function queryJson(query: {
    limit?: number;
}, cursor: string | undefined): Uint8Array;
export declare function queryPage(query: AnyQuery, reply: v1.QueryResponse): QueryPage<object>;
