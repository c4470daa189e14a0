import { type Span, type Time } from "./time.js";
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
export interface Deletion {
    /** When it is no longer true. From the commit on, unless given. */
    validTime?: Partial<Span<Time>>;
    /** Fail with `version_conflict` if the id was written after this. Take it from `lastTxTime`. */
    expectedTxTime?: Time;
}
export interface Change extends Timed, Pick<Deletion, "expectedTxTime"> {
    /** They stay unless given. */
    labels?: readonly string[];
}
export interface Replacement extends Change {
    /** Let the span cover a deletion. Needs `validTime`. */
    revive?: boolean;
}
/** One commit. Its lists are applied in this order. */
export interface Batch {
    records?: readonly NewRecord[];
    updates?: readonly (Replacement & {
        id: string;
        properties: object;
        patch?: boolean;
    })[];
    relationships?: readonly NewRelationship[];
    deletes?: readonly (Deletion & {
        id: string;
    })[];
}
type Update = NonNullable<Batch["updates"]>[number];
export declare function recordInput(record: NewRecord): {
    id: string | undefined;
    labels: string[];
    propertiesJson: Uint8Array<ArrayBufferLike>;
    upsert: boolean | undefined;
    validTime: {
        start: bigint | undefined;
        startBeforeEpoch: bigint;
        startAtCommit: boolean;
        end: bigint | undefined;
        endBeforeEpoch: bigint;
    } | undefined;
    sourceRecordTime: bigint | undefined;
    sourceRecordTimeBeforeEpoch: bigint;
    relationships: {
        type: string;
        targetId: string;
        propertiesJson: Uint8Array<ArrayBufferLike>;
        validTime: {
            start: bigint | undefined;
            startBeforeEpoch: bigint;
            startAtCommit: boolean;
            end: bigint | undefined;
            endBeforeEpoch: bigint;
        } | undefined;
    }[] | undefined;
};
export declare function relationshipInput(relationship: NewRelationship): {
    id: string | undefined;
    type: string;
    fromId: string;
    toId: string;
    propertiesJson: Uint8Array<ArrayBufferLike>;
    upsert: boolean | undefined;
    validTime: {
        start: bigint | undefined;
        startBeforeEpoch: bigint;
        startAtCommit: boolean;
        end: bigint | undefined;
        endBeforeEpoch: bigint;
    } | undefined;
    sourceRecordTime: bigint | undefined;
    sourceRecordTimeBeforeEpoch: bigint;
};
export declare function updateInput(update: Update): {
    id: string;
    labels: string[];
    propertiesJson: Uint8Array<ArrayBufferLike>;
    patch: boolean | undefined;
    revive: boolean | undefined;
    expectedTxTime: bigint | undefined;
    validTime: {
        start: bigint | undefined;
        startBeforeEpoch: bigint;
        startAtCommit: boolean;
        end: bigint | undefined;
        endBeforeEpoch: bigint;
    } | undefined;
    sourceRecordTime: bigint | undefined;
    sourceRecordTimeBeforeEpoch: bigint;
};
export declare function deleteInput({ id, validTime, expectedTxTime, ...unknown }: Deletion & {
    id: string;
}): {
    id: string;
    validTime: {
        start: bigint | undefined;
        startBeforeEpoch: bigint;
        startAtCommit: boolean;
        end: bigint | undefined;
        endBeforeEpoch: bigint;
    } | undefined;
    expectedTxTime: bigint | undefined;
};
export declare function batchInput({ records, updates, relationships, deletes, ...unknown }: Batch): {
    records: {
        id: string | undefined;
        labels: string[];
        propertiesJson: Uint8Array<ArrayBufferLike>;
        upsert: boolean | undefined;
        validTime: {
            start: bigint | undefined;
            startBeforeEpoch: bigint;
            startAtCommit: boolean;
            end: bigint | undefined;
            endBeforeEpoch: bigint;
        } | undefined;
        sourceRecordTime: bigint | undefined;
        sourceRecordTimeBeforeEpoch: bigint;
        relationships: {
            type: string;
            targetId: string;
            propertiesJson: Uint8Array<ArrayBufferLike>;
            validTime: {
                start: bigint | undefined;
                startBeforeEpoch: bigint;
                startAtCommit: boolean;
                end: bigint | undefined;
                endBeforeEpoch: bigint;
            } | undefined;
        }[] | undefined;
    }[] | undefined;
    updates: {
        id: string;
        labels: string[];
        propertiesJson: Uint8Array<ArrayBufferLike>;
        patch: boolean | undefined;
        revive: boolean | undefined;
        expectedTxTime: bigint | undefined;
        validTime: {
            start: bigint | undefined;
            startBeforeEpoch: bigint;
            startAtCommit: boolean;
            end: bigint | undefined;
            endBeforeEpoch: bigint;
        } | undefined;
        sourceRecordTime: bigint | undefined;
        sourceRecordTimeBeforeEpoch: bigint;
    }[] | undefined;
    relationships: {
        id: string | undefined;
        type: string;
        fromId: string;
        toId: string;
        propertiesJson: Uint8Array<ArrayBufferLike>;
        upsert: boolean | undefined;
        validTime: {
            start: bigint | undefined;
            startBeforeEpoch: bigint;
            startAtCommit: boolean;
            end: bigint | undefined;
            endBeforeEpoch: bigint;
        } | undefined;
        sourceRecordTime: bigint | undefined;
        sourceRecordTimeBeforeEpoch: bigint;
    }[] | undefined;
    deletes: {
        id: string;
        validTime: {
            start: bigint | undefined;
            startBeforeEpoch: bigint;
            startAtCommit: boolean;
            end: bigint | undefined;
            endBeforeEpoch: bigint;
        } | undefined;
        expectedTxTime: bigint | undefined;
    }[] | undefined;
};
export declare function interval(span: Partial<Span<Time>> | undefined): {
    start: bigint | undefined;
    startBeforeEpoch: bigint;
    startAtCommit: boolean;
    end: bigint | undefined;
    endBeforeEpoch: bigint;
} | undefined;
/** JavaScript has no compiler to catch `validtime`, and the write would cover another span. */
export declare function refuseUnknown(rest: object): void;
export {};
