import type * as v1 from "./gen/telha/v1/telha_pb.js";
import { type Json } from "./json.js";
import type { Page } from "./results.js";
import { type Span } from "./time.js";
import type { Version } from "./versions.js";
export interface PropertyChange {
    /** Dotted, as in `where`, or `$labels`. */
    path: string;
    before?: Json;
    after?: Json;
}
export type Difference<V> = {
    kind: "added";
    id: string;
    before?: undefined;
    after: V;
} | {
    kind: "removed";
    id: string;
    before: V;
    after?: undefined;
} | ({
    kind: "modified";
} & Modified<V, Span>);
interface Modified<V, S> {
    id: string;
    before: V;
    after: V;
    changes: PropertyChange[];
    /** There were too many changes to list. `before` and `after` are whole. */
    changesTruncated?: boolean;
    /** With `duringValidTime`: the span that differs. */
    validTime?: S;
}
export declare function differencePage(reply: v1.CompareResponse): Page<Difference<Version>>;
export {};
