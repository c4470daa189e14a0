import type { AppLayerService } from "./gen/telha/v1/telha_pb.js";
import type { CallOptions, Stub } from "./interceptor.js";
import { type Properties } from "./json.js";
import type { Coordinate } from "./query.js";
import { Results } from "./results.js";
import { Instant } from "./time.js";
import { type RecordVersion, type RelationshipVersion } from "./versions.js";
import * as writes from "./writes.js";
export interface WriteOptions extends CallOptions {
    /** For 24 hours, the same key and write get the first reply again. A random one unless given. */
    idempotencyKey?: string;
}
export interface Created {
    /** The UUID, also of a record written as `Label/key`. */
    id: string;
    /** Reading at it shows this write. */
    txTime: Instant;
    relationshipIds: string[];
}
export interface HistoryOptions extends CallOptions {
    /** The most versions to return. Without it, all of them. */
    limit?: number;
    cursor?: string;
}
/** Null removes a property, and an object is merged into the one that is there. */
export type Patch<P> = {
    [Name in keyof P]?: null | (P[Name] extends object ? object : P[Name]);
};
type Untyped = Record<string, unknown>;
export declare class Records {
    private readonly app;
    constructor(app: Stub<typeof AppLayerService>);
    /** Fails with `already_exists` if the id has any version, unless the record sets `upsert`. */
    create<P extends object = Untyped>(record: writes.NewRecord<P>, options?: WriteOptions): Promise<Created>;
    /** The everyday edit: changes these properties from now on, or over `validTime`, and leaves the rest. */
    patch<P extends object = Properties>(id: string, properties: string extends keyof P ? object : Patch<NoInfer<P>>, options?: writes.Change & WriteOptions): Promise<RecordVersion<P>>;
    /** Replaces all properties over `validTime`. Without one it corrects the version that is visible now. */
    update<P extends object = Properties>(id: string, properties: string extends keyof P ? object : NoInfer<P>, options?: writes.Replacement & WriteOptions): Promise<RecordVersion<P>>;
    /** Ends a record and its relationships, or one relationship. Its past stays readable. */
    delete(id: string, options?: writes.Deletion & WriteOptions): Promise<{
        txTime: Instant;
    }>;
    /** The version that is visible now, or at the times given. Undefined if there is none. */
    get<P extends object = Properties>(id: string, options?: Coordinate & CallOptions): Promise<RecordVersion<P> | undefined>;
    /** Every version of a record or a relationship, oldest first, deletions included. */
    history<P extends object = Properties>(id: string, options?: HistoryOptions): Results<RecordVersion<P> | RelationshipVersion<P>>;
    private change;
}
/** For a field that the contract leaves optional and the server always fills. */
export declare function present<T>(value: T | undefined): T;
export {};
