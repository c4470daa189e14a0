import type { GenEnum, GenFile, GenMessage, GenService } from "@bufbuild/protobuf/codegenv2";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import type { Message } from "@bufbuild/protobuf";
/**
 * Describes the file telha/v1/telha.proto.
 */
export declare const file_telha_v1_telha: GenFile;
/**
 * Records to write in one commit.
 *
 * @generated from message telha.v1.CreateRecordsRequest
 */
export type CreateRecordsRequest = Message<"telha.v1.CreateRecordsRequest"> & {
    /**
     * At most 10,000 writes, nested relationships included.
     *
     * @generated from field: repeated telha.v1.RecordInput records = 1;
     */
    records: RecordInput[];
    /**
     * Makes a retry safe. For 24 hours the same key and request get the first response again and write
     * nothing; the same key with another request is INVALID_ARGUMENT. Empty for none.
     *
     * @generated from field: string idempotency_key = 2;
     */
    idempotencyKey: string;
};
/**
 * Describes the message telha.v1.CreateRecordsRequest.
 * Use `create(CreateRecordsRequestSchema)` to create a new message.
 */
export declare const CreateRecordsRequestSchema: GenMessage<CreateRecordsRequest>;
/**
 * A record to write.
 *
 * @generated from message telha.v1.RecordInput
 */
export type RecordInput = Message<"telha.v1.RecordInput"> & {
    /**
     * What kinds of thing it is: 1 to 16 names.
     *
     * @generated from field: repeated string labels = 1;
     */
    labels: string[];
    /**
     * A JSON object; empty stands for `{}`. A top-level value written `{"$bytes": "<base64>"}` is stored
     * as bytes.
     *
     * @generated from field: bytes properties_json = 2;
     */
    propertiesJson: Uint8Array;
    /**
     * When it is true. Absent: from the commit on.
     *
     * @generated from field: optional telha.v1.Interval valid_time = 3;
     */
    validTime?: Interval | undefined;
    /**
     * When the source recorded this, for imported history. Absent: the transaction time stands in.
     *
     * @generated from field: optional uint64 source_record_time = 4;
     */
    sourceRecordTime?: bigint | undefined;
    /**
     * Relationships that leave this record.
     *
     * @generated from field: repeated telha.v1.RelationshipInput relationships = 5;
     */
    relationships: RelationshipInput[];
    /**
     * A UUID other than nil, or `Label/key`. Absent: the server makes a version 7 UUID.
     *
     * @generated from field: optional string id = 6;
     */
    id?: string | undefined;
    /**
     * If the id exists, replace whatever the span holds. No version is added when nothing would change.
     *
     * @generated from field: bool upsert = 7;
     */
    upsert: boolean;
    /**
     * For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
     *
     * @generated from field: uint64 source_record_time_before_epoch = 9;
     */
    sourceRecordTimeBeforeEpoch: bigint;
};
/**
 * Describes the message telha.v1.RecordInput.
 * Use `create(RecordInputSchema)` to create a new message.
 */
export declare const RecordInputSchema: GenMessage<RecordInput>;
/**
 * A span of valid time, from `start` up to but not including `end`, within the years 1 to 9999. It must
 * start before it ends.
 *
 * @generated from message telha.v1.Interval
 */
export type Interval = Message<"telha.v1.Interval"> & {
    /**
     * Microseconds since 1970-01-01 UTC.
     *
     * @generated from field: uint64 start = 1;
     */
    start: bigint;
    /**
     * Microseconds since 1970-01-01 UTC. Absent: the span never ends.
     *
     * @generated from field: optional uint64 end = 2;
     */
    end?: bigint | undefined;
    /**
     * For a start before 1970: how many microseconds before. `start` must then be 0.
     *
     * @generated from field: uint64 start_before_epoch = 3;
     */
    startBeforeEpoch: bigint;
    /**
     * For an end before 1970: how many microseconds before. `end` must then be 0.
     *
     * @generated from field: uint64 end_before_epoch = 4;
     */
    endBeforeEpoch: bigint;
    /**
     * In a write: the span starts at the commit. `start` and `start_before_epoch` must then be 0.
     *
     * @generated from field: bool start_at_commit = 5;
     */
    startAtCommit: boolean;
};
/**
 * Describes the message telha.v1.Interval.
 * Use `create(IntervalSchema)` to create a new message.
 */
export declare const IntervalSchema: GenMessage<Interval>;
/**
 * A relationship written inside the record that it leaves. Its id follows from its type and its ends, so
 * writing it again does not double it.
 *
 * @generated from message telha.v1.RelationshipInput
 */
export type RelationshipInput = Message<"telha.v1.RelationshipInput"> & {
    /**
     * What kind of relationship it is.
     *
     * @generated from field: string type = 1;
     */
    type: string;
    /**
     * The record that it reaches, which must exist or be made in the same call.
     *
     * @generated from field: string target_id = 2;
     */
    targetId: string;
    /**
     * A JSON object; empty stands for `{}`. A top-level value written `{"$bytes": "<base64>"}` is stored
     * as bytes.
     *
     * @generated from field: bytes properties_json = 3;
     */
    propertiesJson: Uint8Array;
    /**
     * When it is true. Absent: the record's span.
     *
     * @generated from field: optional telha.v1.Interval valid_time = 4;
     */
    validTime?: Interval | undefined;
};
/**
 * Describes the message telha.v1.RelationshipInput.
 * Use `create(RelationshipInputSchema)` to create a new message.
 */
export declare const RelationshipInputSchema: GenMessage<RelationshipInput>;
/**
 * What was written.
 *
 * @generated from message telha.v1.CreateRecordsResponse
 */
export type CreateRecordsResponse = Message<"telha.v1.CreateRecordsResponse"> & {
    /**
     * The records' UUIDs, in the order of the request.
     *
     * @generated from field: repeated string ids = 1;
     */
    ids: string[];
    /**
     * The commit's transaction time. Reading at it shows this write.
     *
     * @generated from field: uint64 tx_time = 2;
     */
    txTime: bigint;
    /**
     * The nested relationships' UUIDs, in the order of the request.
     *
     * @generated from field: repeated string relationship_ids = 3;
     */
    relationshipIds: string[];
};
/**
 * Describes the message telha.v1.CreateRecordsResponse.
 * Use `create(CreateRecordsResponseSchema)` to create a new message.
 */
export declare const CreateRecordsResponseSchema: GenMessage<CreateRecordsResponse>;
/**
 * A change to one record.
 *
 * @generated from message telha.v1.UpdateRecordRequest
 */
export type UpdateRecordRequest = Message<"telha.v1.UpdateRecordRequest"> & {
    /**
     * The record.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * Its new labels. Empty: they stay.
     *
     * @generated from field: repeated string labels = 2;
     */
    labels: string[];
    /**
     * All of its properties, as in `RecordInput`; or, with `patch`, a JSON merge patch (RFC 7396), in
     * which null removes a property.
     *
     * @generated from field: bytes properties_json = 3;
     */
    propertiesJson: Uint8Array;
    /**
     * The span to change. Absent on a patch: from the commit on. Absent on a replacement: the span of the
     * version visible now, else of the last one written, which makes it a correction.
     *
     * @generated from field: optional telha.v1.Interval valid_time = 4;
     */
    validTime?: Interval | undefined;
    /**
     * When the source recorded this, for imported history. Absent: the transaction time stands in.
     *
     * @generated from field: optional uint64 source_record_time = 5;
     */
    sourceRecordTime?: bigint | undefined;
    /**
     * ABORTED if the id was written after this transaction time. Take it from `last_tx_time`.
     *
     * @generated from field: optional uint64 expected_tx_time = 6;
     */
    expectedTxTime?: bigint | undefined;
    /**
     * Merge into each version within the span, and leave other properties, gaps and deletions alone.
     * Without it the whole span is replaced, scheduled changes included.
     *
     * @generated from field: bool patch = 7;
     */
    patch: boolean;
    /**
     * Let a replacement cover a deletion. Needs `valid_time`.
     *
     * @generated from field: bool revive = 8;
     */
    revive: boolean;
    /**
     * Makes a retry safe. For 24 hours the same key and request get the first response again and write
     * nothing; the same key with another request is INVALID_ARGUMENT. Empty for none. Inside a batch, use
     * the batch's key.
     *
     * @generated from field: string idempotency_key = 10;
     */
    idempotencyKey: string;
    /**
     * For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
     *
     * @generated from field: uint64 source_record_time_before_epoch = 11;
     */
    sourceRecordTimeBeforeEpoch: bigint;
};
/**
 * Describes the message telha.v1.UpdateRecordRequest.
 * Use `create(UpdateRecordRequestSchema)` to create a new message.
 */
export declare const UpdateRecordRequestSchema: GenMessage<UpdateRecordRequest>;
/**
 * What was written.
 *
 * @generated from message telha.v1.UpdateRecordResponse
 */
export type UpdateRecordResponse = Message<"telha.v1.UpdateRecordResponse"> & {
    /**
     * The record as the update left it.
     *
     * @generated from field: telha.v1.RecordVersion record = 1;
     */
    record?: RecordVersion | undefined;
};
/**
 * Describes the message telha.v1.UpdateRecordResponse.
 * Use `create(UpdateRecordResponseSchema)` to create a new message.
 */
export declare const UpdateRecordResponseSchema: GenMessage<UpdateRecordResponse>;
/**
 * One version of a record.
 *
 * @generated from message telha.v1.RecordVersion
 */
export type RecordVersion = Message<"telha.v1.RecordVersion"> & {
    /**
     * The record's UUID.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * What kinds of thing it is.
     *
     * @generated from field: repeated string labels = 2;
     */
    labels: string[];
    /**
     * A JSON object with sorted keys and no spaces.
     *
     * @generated from field: bytes properties_json = 3;
     */
    propertiesJson: Uint8Array;
    /**
     * From a query: the widest span around the time asked for in which this version is the answer. From
     * history: the span as written.
     *
     * @generated from field: telha.v1.Interval valid_time = 4;
     */
    validTime?: Interval | undefined;
    /**
     * When this version was committed.
     *
     * @generated from field: uint64 tx_time = 5;
     */
    txTime: bigint;
    /**
     * When the source recorded it, if the write said.
     *
     * @generated from field: optional uint64 source_record_time = 6;
     */
    sourceRecordTime?: bigint | undefined;
    /**
     * The id's last write over any span, as of the transaction time read. Pass it as `expected_tx_time` to
     * write only if nobody else has.
     *
     * @generated from field: uint64 last_tx_time = 7;
     */
    lastTxTime: bigint;
    /**
     * This version is a deletion. A query never returns one.
     *
     * @generated from field: bool deleted = 8;
     */
    deleted: boolean;
    /**
     * The top-level properties that are stored as bytes. `properties_json` shows them as base64 strings.
     *
     * @generated from field: repeated string bytes_properties = 9;
     */
    bytesProperties: string[];
    /**
     * The passages that this version came from. Empty for a direct write.
     *
     * @generated from field: repeated telha.v1.Provenance provenance = 10;
     */
    provenance: Provenance[];
    /**
     * For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
     *
     * @generated from field: uint64 source_record_time_before_epoch = 12;
     */
    sourceRecordTimeBeforeEpoch: bigint;
};
/**
 * Describes the message telha.v1.RecordVersion.
 * Use `create(RecordVersionSchema)` to create a new message.
 */
export declare const RecordVersionSchema: GenMessage<RecordVersion>;
/**
 * A passage of an ingested source.
 *
 * @generated from message telha.v1.Provenance
 */
export type Provenance = Message<"telha.v1.Provenance"> & {
    /**
     * The source.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * Which version of the source.
     *
     * @generated from field: uint64 source_version = 2;
     */
    sourceVersion: bigint;
    /**
     * The passage's first byte in that version's UTF-8 text.
     *
     * @generated from field: uint64 start = 3;
     */
    start: bigint;
    /**
     * The byte after its last.
     *
     * @generated from field: uint64 end = 4;
     */
    end: bigint;
    /**
     * Where a person would look, such as a row or a page, as a JSON object. May be empty.
     *
     * @generated from field: bytes locator_json = 5;
     */
    locatorJson: Uint8Array;
};
/**
 * Describes the message telha.v1.Provenance.
 * Use `create(ProvenanceSchema)` to create a new message.
 */
export declare const ProvenanceSchema: GenMessage<Provenance>;
/**
 * Ends a record or a relationship.
 *
 * @generated from message telha.v1.DeleteRecordRequest
 */
export type DeleteRecordRequest = Message<"telha.v1.DeleteRecordRequest"> & {
    /**
     * The record or relationship.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * When it is no longer true. Absent: from the commit on.
     *
     * @generated from field: optional telha.v1.Interval valid_time = 2;
     */
    validTime?: Interval | undefined;
    /**
     * ABORTED if the id was written after this transaction time. Take it from `last_tx_time`.
     *
     * @generated from field: optional uint64 expected_tx_time = 3;
     */
    expectedTxTime?: bigint | undefined;
    /**
     * Makes a retry safe. For 24 hours the same key and request get the first response again and write
     * nothing; the same key with another request is INVALID_ARGUMENT. Empty for none. Inside a batch, use
     * the batch's key.
     *
     * @generated from field: string idempotency_key = 4;
     */
    idempotencyKey: string;
};
/**
 * Describes the message telha.v1.DeleteRecordRequest.
 * Use `create(DeleteRecordRequestSchema)` to create a new message.
 */
export declare const DeleteRecordRequestSchema: GenMessage<DeleteRecordRequest>;
/**
 * What was written.
 *
 * @generated from message telha.v1.DeleteRecordResponse
 */
export type DeleteRecordResponse = Message<"telha.v1.DeleteRecordResponse"> & {
    /**
     * The commit's transaction time. Reading at it shows this write.
     *
     * @generated from field: uint64 tx_time = 1;
     */
    txTime: bigint;
};
/**
 * Describes the message telha.v1.DeleteRecordResponse.
 * Use `create(DeleteRecordResponseSchema)` to create a new message.
 */
export declare const DeleteRecordResponseSchema: GenMessage<DeleteRecordResponse>;
/**
 * At most 10,000 writes of any kind, for one commit. Where two cover the same time, the one applied later
 * wins.
 *
 * @generated from message telha.v1.BatchWriteRequest
 */
export type BatchWriteRequest = Message<"telha.v1.BatchWriteRequest"> & {
    /**
     * Applied first.
     *
     * @generated from field: repeated telha.v1.RecordInput records = 1;
     */
    records: RecordInput[];
    /**
     * Applied third.
     *
     * @generated from field: repeated telha.v1.RelationshipStandalone relationships = 2;
     */
    relationships: RelationshipStandalone[];
    /**
     * Makes a retry safe. For 24 hours the same key and request get the first response again and write
     * nothing; the same key with another request is INVALID_ARGUMENT. Empty for none.
     *
     * @generated from field: string idempotency_key = 3;
     */
    idempotencyKey: string;
    /**
     * Applied second.
     *
     * @generated from field: repeated telha.v1.UpdateRecordRequest updates = 4;
     */
    updates: UpdateRecordRequest[];
    /**
     * Applied last.
     *
     * @generated from field: repeated telha.v1.DeleteRecordRequest deletes = 5;
     */
    deletes: DeleteRecordRequest[];
};
/**
 * Describes the message telha.v1.BatchWriteRequest.
 * Use `create(BatchWriteRequestSchema)` to create a new message.
 */
export declare const BatchWriteRequestSchema: GenMessage<BatchWriteRequest>;
/**
 * A relationship to write. Each end must exist, or be made in the same call.
 *
 * @generated from message telha.v1.RelationshipStandalone
 */
export type RelationshipStandalone = Message<"telha.v1.RelationshipStandalone"> & {
    /**
     * What kind of relationship it is.
     *
     * @generated from field: string type = 1;
     */
    type: string;
    /**
     * The record that it leaves.
     *
     * @generated from field: string from_id = 2;
     */
    fromId: string;
    /**
     * The record that it reaches.
     *
     * @generated from field: string to_id = 3;
     */
    toId: string;
    /**
     * A JSON object; empty stands for `{}`. A top-level value written `{"$bytes": "<base64>"}` is stored
     * as bytes.
     *
     * @generated from field: bytes properties_json = 4;
     */
    propertiesJson: Uint8Array;
    /**
     * When it is true. Absent: from the commit on.
     *
     * @generated from field: optional telha.v1.Interval valid_time = 5;
     */
    validTime?: Interval | undefined;
    /**
     * A UUID other than nil, or `Label/key`. Absent: the server makes one.
     *
     * @generated from field: optional string id = 6;
     */
    id?: string | undefined;
    /**
     * If the id exists, replace whatever the span holds. Its ends cannot change.
     *
     * @generated from field: bool upsert = 7;
     */
    upsert: boolean;
    /**
     * When the source recorded this, for imported history. Absent: the transaction time stands in.
     *
     * @generated from field: optional uint64 source_record_time = 8;
     */
    sourceRecordTime?: bigint | undefined;
    /**
     * For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
     *
     * @generated from field: uint64 source_record_time_before_epoch = 9;
     */
    sourceRecordTimeBeforeEpoch: bigint;
};
/**
 * Describes the message telha.v1.RelationshipStandalone.
 * Use `create(RelationshipStandaloneSchema)` to create a new message.
 */
export declare const RelationshipStandaloneSchema: GenMessage<RelationshipStandalone>;
/**
 * What was written.
 *
 * @generated from message telha.v1.BatchWriteResponse
 */
export type BatchWriteResponse = Message<"telha.v1.BatchWriteResponse"> & {
    /**
     * The UUIDs of `records`, in the order of the request.
     *
     * @generated from field: repeated string record_ids = 1;
     */
    recordIds: string[];
    /**
     * The UUIDs of the relationships written.
     *
     * @generated from field: repeated string relationship_ids = 2;
     */
    relationshipIds: string[];
    /**
     * The commit's transaction time. Reading at it shows this write.
     *
     * @generated from field: uint64 tx_time = 3;
     */
    txTime: bigint;
};
/**
 * Describes the message telha.v1.BatchWriteResponse.
 * Use `create(BatchWriteResponseSchema)` to create a new message.
 */
export declare const BatchWriteResponseSchema: GenMessage<BatchWriteResponse>;
/**
 * Asks for a page of one id's versions.
 *
 * @generated from message telha.v1.GetHistoryRequest
 */
export type GetHistoryRequest = Message<"telha.v1.GetHistoryRequest"> & {
    /**
     * A record or a relationship.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * The most versions to return: 100 if 0, and 10,000 at most. A page also ends at 3 MiB.
     *
     * @generated from field: uint32 limit = 2;
     */
    limit: number;
    /**
     * The previous page's `next_cursor`.
     *
     * @generated from field: optional string cursor = 3;
     */
    cursor?: string | undefined;
};
/**
 * Describes the message telha.v1.GetHistoryRequest.
 * Use `create(GetHistoryRequestSchema)` to create a new message.
 */
export declare const GetHistoryRequestSchema: GenMessage<GetHistoryRequest>;
/**
 * A page of versions, oldest first, deletions included.
 *
 * @generated from message telha.v1.GetHistoryResponse
 */
export type GetHistoryResponse = Message<"telha.v1.GetHistoryResponse"> & {
    /**
     * Filled when the id is a record's.
     *
     * @generated from field: repeated telha.v1.RecordVersion versions = 1;
     */
    versions: RecordVersion[];
    /**
     * Filled when the id is a relationship's.
     *
     * @generated from field: repeated telha.v1.RelationshipVersion relationship_versions = 2;
     */
    relationshipVersions: RelationshipVersion[];
    /**
     * Present when there is more.
     *
     * @generated from field: optional string next_cursor = 3;
     */
    nextCursor?: string | undefined;
};
/**
 * Describes the message telha.v1.GetHistoryResponse.
 * Use `create(GetHistoryResponseSchema)` to create a new message.
 */
export declare const GetHistoryResponseSchema: GenMessage<GetHistoryResponse>;
/**
 * One version of a relationship. It is visible only while both of its ends are.
 *
 * @generated from message telha.v1.RelationshipVersion
 */
export type RelationshipVersion = Message<"telha.v1.RelationshipVersion"> & {
    /**
     * The relationship's UUID.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * What kind of relationship it is.
     *
     * @generated from field: string type = 2;
     */
    type: string;
    /**
     * The record that it leaves. It never changes.
     *
     * @generated from field: string from_id = 3;
     */
    fromId: string;
    /**
     * The record that it reaches. It never changes.
     *
     * @generated from field: string to_id = 4;
     */
    toId: string;
    /**
     * A JSON object with sorted keys and no spaces.
     *
     * @generated from field: bytes properties_json = 5;
     */
    propertiesJson: Uint8Array;
    /**
     * From a query: the widest span around the time asked for in which this version is the answer. From
     * history: the span as written.
     *
     * @generated from field: telha.v1.Interval valid_time = 6;
     */
    validTime?: Interval | undefined;
    /**
     * When this version was committed.
     *
     * @generated from field: uint64 tx_time = 7;
     */
    txTime: bigint;
    /**
     * When the source recorded it, if the write said.
     *
     * @generated from field: optional uint64 source_record_time = 8;
     */
    sourceRecordTime?: bigint | undefined;
    /**
     * The id's last write over any span, as of the transaction time read. Pass it as `expected_tx_time` to
     * write only if nobody else has.
     *
     * @generated from field: uint64 last_tx_time = 9;
     */
    lastTxTime: bigint;
    /**
     * This version is a deletion. A query never returns one.
     *
     * @generated from field: bool deleted = 10;
     */
    deleted: boolean;
    /**
     * The top-level properties that are stored as bytes. `properties_json` shows them as base64 strings.
     *
     * @generated from field: repeated string bytes_properties = 11;
     */
    bytesProperties: string[];
    /**
     * The passages that this version came from. Empty for a direct write.
     *
     * @generated from field: repeated telha.v1.Provenance provenance = 12;
     */
    provenance: Provenance[];
    /**
     * For a source time before 1970: how many microseconds before. `source_record_time` is then 0.
     *
     * @generated from field: uint64 source_record_time_before_epoch = 14;
     */
    sourceRecordTimeBeforeEpoch: bigint;
};
/**
 * Describes the message telha.v1.RelationshipVersion.
 * Use `create(RelationshipVersionSchema)` to create a new message.
 */
export declare const RelationshipVersionSchema: GenMessage<RelationshipVersion>;
/**
 * A question.
 *
 * @generated from message telha.v1.QueryRequest
 */
export type QueryRequest = Message<"telha.v1.QueryRequest"> & {
    /**
     * A JSON object of at most 1 MiB, such as `{"find": "Person", "where": {"age": {"$gte": 30}}}`. An
     * unknown key or operator is INVALID_ARGUMENT, with its pointer in the trailer `telha-pointer`.
     *
     * @generated from field: bytes query_json = 1;
     */
    queryJson: Uint8Array;
};
/**
 * Describes the message telha.v1.QueryRequest.
 * Use `create(QueryRequestSchema)` to create a new message.
 */
export declare const QueryRequestSchema: GenMessage<QueryRequest>;
/**
 * A page of an answer. It ends at the query's `limit`, at 3 MiB, or when the scan budget is spent.
 *
 * @generated from message telha.v1.QueryResponse
 */
export type QueryResponse = Message<"telha.v1.QueryResponse"> & {
    /**
     * The records found.
     *
     * @generated from field: repeated telha.v1.RecordVersion records = 1;
     */
    records: RecordVersion[];
    /**
     * What each `expand` reached from each record.
     *
     * @generated from field: repeated telha.v1.RelatedGroup related = 2;
     */
    related: RelatedGroup[];
    /**
     * Present when there may be more, even after an empty page. Send the same query with it as `cursor`.
     * It pins the coordinate, so pages neither skip nor repeat while others write.
     *
     * @generated from field: optional string next_cursor = 3;
     */
    nextCursor?: string | undefined;
    /**
     * Finds this call in the server's log. Present if the call had an `x-telha-request-id`, or if every
     * call is logged.
     *
     * @generated from field: optional string trace_id = 4;
     */
    traceId?: string | undefined;
    /**
     * What the page cost.
     *
     * @generated from field: telha.v1.ExecStats stats = 5;
     */
    stats?: ExecStats | undefined;
    /**
     * For a ranked search, a score for each record. Otherwise empty.
     *
     * @generated from field: repeated double primary_scores = 6;
     */
    primaryScores: number[];
    /**
     * The times that were read, as a JSON object whose keys can be pasted into a query.
     *
     * @generated from field: bytes coordinate_json = 7;
     */
    coordinateJson: Uint8Array;
    /**
     * For an `aggregate` query, a JSON list with an object for each group. Otherwise empty.
     *
     * @generated from field: bytes aggregates_json = 8;
     */
    aggregatesJson: Uint8Array;
    /**
     * The relationships found, when the query has `"of": "relationships"`.
     *
     * @generated from field: repeated telha.v1.RelationshipVersion relationships = 9;
     */
    relationships: RelationshipVersion[];
};
/**
 * Describes the message telha.v1.QueryResponse.
 * Use `create(QueryResponseSchema)` to create a new message.
 */
export declare const QueryResponseSchema: GenMessage<QueryResponse>;
/**
 * What one walk reached from one record.
 *
 * @generated from message telha.v1.RelatedGroup
 */
export type RelatedGroup = Message<"telha.v1.RelatedGroup"> & {
    /**
     * Where the walk began.
     *
     * @generated from field: string record_id = 1;
     */
    recordId: string;
    /**
     * Which entry of `expand` it was, counting from 0.
     *
     * @generated from field: uint32 expand_index = 2;
     */
    expandIndex: number;
    /**
     * The records reached, nearest first, each once, without the start.
     *
     * @generated from field: repeated telha.v1.RecordVersion records = 3;
     */
    records: RecordVersion[];
    /**
     * The distance to each of `records`.
     *
     * @generated from field: repeated uint32 hops = 4;
     */
    hops: number[];
    /**
     * The relationships walked, when the entry sets `edges`.
     *
     * @generated from field: repeated telha.v1.RelationshipVersion relationships = 5;
     */
    relationships: RelationshipVersion[];
    /**
     * The walk had more to return.
     *
     * @generated from field: bool truncated = 6;
     */
    truncated: boolean;
};
/**
 * Describes the message telha.v1.RelatedGroup.
 * Use `create(RelatedGroupSchema)` to create a new message.
 */
export declare const RelatedGroupSchema: GenMessage<RelatedGroup>;
/**
 * What a page cost.
 *
 * @generated from message telha.v1.ExecStats
 */
export type ExecStats = Message<"telha.v1.ExecStats"> & {
    /**
     * Rows examined.
     *
     * @generated from field: uint64 scanned = 1;
     */
    scanned: bigint;
    /**
     * Time spent in the server.
     *
     * @generated from field: uint64 elapsed_micros = 2;
     */
    elapsedMicros: bigint;
    /**
     * The scan budget ran out before the page filled. The rows are right; `next_cursor` leads to the rest.
     *
     * @generated from field: bool partial = 3;
     */
    partial: boolean;
    /**
     * How the rows were found, for people. The wording may change.
     *
     * @generated from field: string plan = 4;
     */
    plan: string;
};
/**
 * Describes the message telha.v1.ExecStats.
 * Use `create(ExecStatsSchema)` to create a new message.
 */
export declare const ExecStatsSchema: GenMessage<ExecStats>;
/**
 * A question about a stated time.
 *
 * @generated from message telha.v1.SnapshotRequest
 */
export type SnapshotRequest = Message<"telha.v1.SnapshotRequest"> & {
    /**
     * As in `QueryRequest`, with at least one of `atValidTime`, `atTxTime` and `atSourceTime`.
     *
     * @generated from field: bytes query_json = 1;
     */
    queryJson: Uint8Array;
};
/**
 * Describes the message telha.v1.SnapshotRequest.
 * Use `create(SnapshotRequestSchema)` to create a new message.
 */
export declare const SnapshotRequestSchema: GenMessage<SnapshotRequest>;
/**
 * A page of an answer.
 *
 * @generated from message telha.v1.SnapshotResponse
 */
export type SnapshotResponse = Message<"telha.v1.SnapshotResponse"> & {
    /**
     * What Query would return.
     *
     * @generated from field: telha.v1.QueryResponse result = 1;
     */
    result?: QueryResponse | undefined;
};
/**
 * Describes the message telha.v1.SnapshotResponse.
 * Use `create(SnapshotResponseSchema)` to create a new message.
 */
export declare const SnapshotResponseSchema: GenMessage<SnapshotResponse>;
/**
 * Two coordinates, and what to compare between them.
 *
 * @generated from message telha.v1.CompareRequest
 */
export type CompareRequest = Message<"telha.v1.CompareRequest"> & {
    /**
     * `{baseline, comparison, find?, where?, of?, duringValidTime?, limit?, cursor?}`. Each side is an
     * object with any of `atValidTime`, `atTxTime` and `atSourceTime`.
     *
     * @generated from field: bytes compare_json = 1;
     */
    compareJson: Uint8Array;
};
/**
 * Describes the message telha.v1.CompareRequest.
 * Use `create(CompareRequestSchema)` to create a new message.
 */
export declare const CompareRequestSchema: GenMessage<CompareRequest>;
/**
 * A page of differences.
 *
 * @generated from message telha.v1.CompareResponse
 */
export type CompareResponse = Message<"telha.v1.CompareResponse"> & {
    /**
     * `{added, removed, modified, stats, nextCursor}`. `added` and `removed` list records; `modified`
     * lists `{id, before, after, changes: [{path, before?, after?}]}`.
     *
     * @generated from field: bytes delta_json = 1;
     */
    deltaJson: Uint8Array;
};
/**
 * Describes the message telha.v1.CompareResponse.
 * Use `create(CompareResponseSchema)` to create a new message.
 */
export declare const CompareResponseSchema: GenMessage<CompareResponse>;
/**
 * One message of an upload.
 *
 * @generated from message telha.v1.IngestRequest
 */
export type IngestRequest = Message<"telha.v1.IngestRequest"> & {
    /**
     * The same name again is the source's next version. First message only.
     *
     * @generated from field: string source_name = 1;
     */
    sourceName: string;
    /**
     * Up to 64 of `a-z0-9._-`, such as `csv`. The job's kind is `ingest:<format>`. First message only.
     *
     * @generated from field: string format = 2;
     */
    format: string;
    /**
     * A JSON object for the format's worker, or nothing. First message only.
     *
     * @generated from field: bytes options_json = 3;
     */
    optionsJson: Uint8Array;
    /**
     * The next bytes of the source. Any message.
     *
     * @generated from field: bytes content = 4;
     */
    content: Uint8Array;
};
/**
 * Describes the message telha.v1.IngestRequest.
 * Use `create(IngestRequestSchema)` to create a new message.
 */
export declare const IngestRequestSchema: GenMessage<IngestRequest>;
/**
 * The upload is stored.
 *
 * @generated from message telha.v1.IngestResponse
 */
export type IngestResponse = Message<"telha.v1.IngestResponse"> & {
    /**
     * The job that ingests it. When `unchanged`, that of the existing version, which may be past keeping.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * A UUID, the same for every version.
     *
     * @generated from field: string source_id = 2;
     */
    sourceId: string;
    /**
     * The bytes, format and options equal the latest version's, and that one is pending, or is live with no
     * row set aside. Nothing was queued.
     *
     * @generated from field: bool unchanged = 3;
     */
    unchanged: boolean;
    /**
     * The version, counted from 1.
     *
     * @generated from field: uint64 source_version = 4;
     */
    sourceVersion: bigint;
};
/**
 * Describes the message telha.v1.IngestResponse.
 * Use `create(IngestResponseSchema)` to create a new message.
 */
export declare const IngestResponseSchema: GenMessage<IngestResponse>;
/**
 * A job to read.
 *
 * @generated from message telha.v1.GetJobRequest
 */
export type GetJobRequest = Message<"telha.v1.GetJobRequest"> & {
    /**
     * Its id.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.GetJobRequest.
 * Use `create(GetJobRequestSchema)` to create a new message.
 */
export declare const GetJobRequestSchema: GenMessage<GetJobRequest>;
/**
 * The job.
 *
 * @generated from message telha.v1.GetJobResponse
 */
export type GetJobResponse = Message<"telha.v1.GetJobResponse"> & {
    /**
     * As it stands now.
     *
     * @generated from field: telha.v1.Job job = 1;
     */
    job?: Job | undefined;
};
/**
 * Describes the message telha.v1.GetJobResponse.
 * Use `create(GetJobResponseSchema)` to create a new message.
 */
export declare const GetJobResponseSchema: GenMessage<GetJobResponse>;
/**
 * A piece of background work. One that succeeded or was cancelled is kept for 7 days.
 *
 * @generated from message telha.v1.Job
 */
export type Job = Message<"telha.v1.Job"> & {
    /**
     * A UUID.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * `ingest:<format>`, `clarify:temporal`, `sync:<connector>`, or a word for the server's own work.
     *
     * @generated from field: string kind = 2;
     */
    kind: string;
    /**
     * Where it stands.
     *
     * @generated from field: telha.v1.JobState state = 3;
     */
    state: JobState;
    /**
     * How many attempts have failed.
     *
     * @generated from field: uint32 attempts = 4;
     */
    attempts: number;
    /**
     * Why the last attempt failed. Empty once the job has succeeded.
     *
     * @generated from field: string failure_reason = 5;
     */
    failureReason: string;
    /**
     * A JSON object, once it has succeeded. For a source it holds the worker's own figures and the counts
     * `added`, `changed`, `unchanged`, `withdrawn`, `setAside` and `questions`.
     *
     * @generated from field: bytes stats_json = 6;
     */
    statsJson: Uint8Array;
    /**
     * The transaction time from which its data is visible, in microseconds since 1970. 0 if it has none.
     *
     * @generated from field: uint64 tx_time = 7;
     */
    txTime: bigint;
    /**
     * The source that it concerns, if any.
     *
     * @generated from field: string source_id = 8;
     */
    sourceId: string;
    /**
     * That source's name.
     *
     * @generated from field: string source_name = 9;
     */
    sourceName: string;
    /**
     * That source's version.
     *
     * @generated from field: uint64 source_version = 10;
     */
    sourceVersion: bigint;
    /**
     * When it was queued, in microseconds since 1970.
     *
     * @generated from field: uint64 created_time = 11;
     */
    createdTime: bigint;
    /**
     * When it ended, in microseconds since 1970. 0 until then.
     *
     * @generated from field: uint64 finished_time = 12;
     */
    finishedTime: bigint;
    /**
     * The worker that holds it, or last did. Empty where that is the server itself.
     *
     * @generated from field: string worker_id = 13;
     */
    workerId: string;
    /**
     * How much of the source's text its worker has handed in so far.
     *
     * @generated from field: uint64 text_bytes = 14;
     */
    textBytes: bigint;
    /**
     * The worker is done, and the server is making the result visible. It can no longer be cancelled.
     *
     * @generated from field: bool publishing = 15;
     */
    publishing: boolean;
};
/**
 * Describes the message telha.v1.Job.
 * Use `create(JobSchema)` to create a new message.
 */
export declare const JobSchema: GenMessage<Job>;
/**
 * Which jobs to list.
 *
 * @generated from message telha.v1.ListJobsRequest
 */
export type ListJobsRequest = Message<"telha.v1.ListJobsRequest"> & {
    /**
     * Only those in this state.
     *
     * @generated from field: telha.v1.JobState state = 1;
     */
    state: JobState;
    /**
     * Only those whose kind starts with this.
     *
     * @generated from field: string kind = 2;
     */
    kind: string;
    /**
     * The most to return. 0 means 100.
     *
     * @generated from field: uint32 limit = 3;
     */
    limit: number;
    /**
     * The `next_cursor` of the page before.
     *
     * @generated from field: optional string cursor = 4;
     */
    cursor?: string | undefined;
};
/**
 * Describes the message telha.v1.ListJobsRequest.
 * Use `create(ListJobsRequestSchema)` to create a new message.
 */
export declare const ListJobsRequestSchema: GenMessage<ListJobsRequest>;
/**
 * A page of jobs.
 *
 * @generated from message telha.v1.ListJobsResponse
 */
export type ListJobsResponse = Message<"telha.v1.ListJobsResponse"> & {
    /**
     * Newest first.
     *
     * @generated from field: repeated telha.v1.Job jobs = 1;
     */
    jobs: Job[];
    /**
     * Present when there may be more, even after a short page.
     *
     * @generated from field: optional string next_cursor = 2;
     */
    nextCursor?: string | undefined;
};
/**
 * Describes the message telha.v1.ListJobsResponse.
 * Use `create(ListJobsResponseSchema)` to create a new message.
 */
export declare const ListJobsResponseSchema: GenMessage<ListJobsResponse>;
/**
 * A job to queue again.
 *
 * @generated from message telha.v1.RetryJobRequest
 */
export type RetryJobRequest = Message<"telha.v1.RetryJobRequest"> & {
    /**
     * Its id.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.RetryJobRequest.
 * Use `create(RetryJobRequestSchema)` to create a new message.
 */
export declare const RetryJobRequestSchema: GenMessage<RetryJobRequest>;
/**
 * The job.
 *
 * @generated from message telha.v1.RetryJobResponse
 */
export type RetryJobResponse = Message<"telha.v1.RetryJobResponse"> & {
    /**
     * Queued, with no attempts counted.
     *
     * @generated from field: telha.v1.Job job = 1;
     */
    job?: Job | undefined;
};
/**
 * Describes the message telha.v1.RetryJobResponse.
 * Use `create(RetryJobResponseSchema)` to create a new message.
 */
export declare const RetryJobResponseSchema: GenMessage<RetryJobResponse>;
/**
 * A job to stop.
 *
 * @generated from message telha.v1.CancelJobRequest
 */
export type CancelJobRequest = Message<"telha.v1.CancelJobRequest"> & {
    /**
     * Its id.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.CancelJobRequest.
 * Use `create(CancelJobRequestSchema)` to create a new message.
 */
export declare const CancelJobRequestSchema: GenMessage<CancelJobRequest>;
/**
 * The job.
 *
 * @generated from message telha.v1.CancelJobResponse
 */
export type CancelJobResponse = Message<"telha.v1.CancelJobResponse"> & {
    /**
     * Cancelled.
     *
     * @generated from field: telha.v1.Job job = 1;
     */
    job?: Job | undefined;
};
/**
 * Describes the message telha.v1.CancelJobResponse.
 * Use `create(CancelJobResponseSchema)` to create a new message.
 */
export declare const CancelJobResponseSchema: GenMessage<CancelJobResponse>;
/**
 * Which sources to list.
 *
 * @generated from message telha.v1.ListSourcesRequest
 */
export type ListSourcesRequest = Message<"telha.v1.ListSourcesRequest"> & {
    /**
     * Only those of this name.
     *
     * @generated from field: string name = 1;
     */
    name: string;
    /**
     * Only this one.
     *
     * @generated from field: string source_id = 2;
     */
    sourceId: string;
    /**
     * Deleted ones too. They always are when a name or id is given.
     *
     * @generated from field: bool include_deleted = 3;
     */
    includeDeleted: boolean;
    /**
     * List only versions below this, to reach past the newest 100. 0: from the latest.
     *
     * @generated from field: uint64 before_version = 4;
     */
    beforeVersion: bigint;
    /**
     * The most sources to return. 0 means 100.
     *
     * @generated from field: uint32 limit = 5;
     */
    limit: number;
    /**
     * The `next_cursor` of the page before.
     *
     * @generated from field: optional string cursor = 6;
     */
    cursor?: string | undefined;
};
/**
 * Describes the message telha.v1.ListSourcesRequest.
 * Use `create(ListSourcesRequestSchema)` to create a new message.
 */
export declare const ListSourcesRequestSchema: GenMessage<ListSourcesRequest>;
/**
 * A page of sources.
 *
 * @generated from message telha.v1.ListSourcesResponse
 */
export type ListSourcesResponse = Message<"telha.v1.ListSourcesResponse"> & {
    /**
     * In order of name.
     *
     * @generated from field: repeated telha.v1.Source sources = 1;
     */
    sources: Source[];
    /**
     * Present when there may be more, even after a short page.
     *
     * @generated from field: optional string next_cursor = 2;
     */
    nextCursor?: string | undefined;
};
/**
 * Describes the message telha.v1.ListSourcesResponse.
 * Use `create(ListSourcesResponseSchema)` to create a new message.
 */
export declare const ListSourcesResponseSchema: GenMessage<ListSourcesResponse>;
/**
 * A named file and its versions.
 *
 * @generated from message telha.v1.Source
 */
export type Source = Message<"telha.v1.Source"> & {
    /**
     * A UUID.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * Unique among the application's sources, or among one connector's.
     *
     * @generated from field: string name = 2;
     */
    name: string;
    /**
     * The connector that pushed it. Empty for the application's own.
     *
     * @generated from field: string connector = 3;
     */
    connector: string;
    /**
     * The last version, whether or not it has been published.
     *
     * @generated from field: uint64 latest_version = 4;
     */
    latestVersion: bigint;
    /**
     * The version whose records are visible now. 0 before any is published.
     *
     * @generated from field: uint64 live_version = 5;
     */
    liveVersion: bigint;
    /**
     * The live version is a deletion.
     *
     * @generated from field: bool deleted = 6;
     */
    deleted: boolean;
    /**
     * Newest first, and at most 100.
     *
     * @generated from field: repeated telha.v1.SourceVersion versions = 7;
     */
    versions: SourceVersion[];
};
/**
 * Describes the message telha.v1.Source.
 * Use `create(SourceSchema)` to create a new message.
 */
export declare const SourceSchema: GenMessage<Source>;
/**
 * One upload of a source, or its deletion.
 *
 * @generated from message telha.v1.SourceVersion
 */
export type SourceVersion = Message<"telha.v1.SourceVersion"> & {
    /**
     * Counted from 1.
     *
     * @generated from field: uint64 version = 1;
     */
    version: bigint;
    /**
     * Empty for a deletion.
     *
     * @generated from field: string format = 2;
     */
    format: string;
    /**
     * Of the bytes uploaded.
     *
     * @generated from field: uint64 size_bytes = 3;
     */
    sizeBytes: bigint;
    /**
     * Of the bytes uploaded, in hex.
     *
     * @generated from field: string sha256 = 4;
     */
    sha256: string;
    /**
     * The job that publishes it.
     *
     * @generated from field: string job_id = 5;
     */
    jobId: string;
    /**
     * When it was uploaded, in microseconds since 1970.
     *
     * @generated from field: uint64 created_time = 6;
     */
    createdTime: bigint;
    /**
     * The transaction time from which it is visible. Absent if it has not been published.
     *
     * @generated from field: optional uint64 tx_time = 7;
     */
    txTime?: bigint | undefined;
    /**
     * It withdraws all that the source said.
     *
     * @generated from field: bool deleted = 8;
     */
    deleted: boolean;
    /**
     * The length of its text, once published.
     *
     * @generated from field: uint64 text_bytes = 9;
     */
    textBytes: bigint;
    /**
     * How many of its rows went to dead letters.
     *
     * @generated from field: uint64 set_aside = 10;
     */
    setAside: bigint;
    /**
     * How many records and relationships it added, changed or withdrew.
     *
     * @generated from field: uint64 changes = 11;
     */
    changes: bigint;
};
/**
 * Describes the message telha.v1.SourceVersion.
 * Use `create(SourceVersionSchema)` to create a new message.
 */
export declare const SourceVersionSchema: GenMessage<SourceVersion>;
/**
 * A span of a source version's text, as a record's provenance gives it.
 *
 * @generated from message telha.v1.GetSourceTextRequest
 */
export type GetSourceTextRequest = Message<"telha.v1.GetSourceTextRequest"> & {
    /**
     * The source.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * The version. 0: the live one.
     *
     * @generated from field: uint64 source_version = 2;
     */
    sourceVersion: bigint;
    /**
     * The first byte of the UTF-8 text.
     *
     * @generated from field: uint64 start = 3;
     */
    start: bigint;
    /**
     * The byte after the last. 0: to the end of the text.
     *
     * @generated from field: uint64 end = 4;
     */
    end: bigint;
};
/**
 * Describes the message telha.v1.GetSourceTextRequest.
 * Use `create(GetSourceTextRequestSchema)` to create a new message.
 */
export declare const GetSourceTextRequestSchema: GenMessage<GetSourceTextRequest>;
/**
 * The text.
 *
 * @generated from message telha.v1.GetSourceTextResponse
 */
export type GetSourceTextResponse = Message<"telha.v1.GetSourceTextResponse"> & {
    /**
     * The span, or as much of it as fits in 3 MiB.
     *
     * @generated from field: string text = 1;
     */
    text: string;
    /**
     * Present when the span was cut: ask again from here.
     *
     * @generated from field: optional uint64 next_start = 2;
     */
    nextStart?: bigint | undefined;
    /**
     * The length of the version's whole text.
     *
     * @generated from field: uint64 text_bytes = 3;
     */
    textBytes: bigint;
};
/**
 * Describes the message telha.v1.GetSourceTextResponse.
 * Use `create(GetSourceTextResponseSchema)` to create a new message.
 */
export declare const GetSourceTextResponseSchema: GenMessage<GetSourceTextResponse>;
/**
 * A source version whose original bytes are wanted.
 *
 * @generated from message telha.v1.GetSourceContentRequest
 */
export type GetSourceContentRequest = Message<"telha.v1.GetSourceContentRequest"> & {
    /**
     * The source.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * The version. 0: the live one, or the latest if none is.
     *
     * @generated from field: uint64 source_version = 2;
     */
    sourceVersion: bigint;
};
/**
 * Describes the message telha.v1.GetSourceContentRequest.
 * Use `create(GetSourceContentRequestSchema)` to create a new message.
 */
export declare const GetSourceContentRequestSchema: GenMessage<GetSourceContentRequest>;
/**
 * One piece of the bytes.
 *
 * @generated from message telha.v1.GetSourceContentResponse
 */
export type GetSourceContentResponse = Message<"telha.v1.GetSourceContentResponse"> & {
    /**
     * The next bytes, in order.
     *
     * @generated from field: bytes content = 1;
     */
    content: Uint8Array;
};
/**
 * Describes the message telha.v1.GetSourceContentResponse.
 * Use `create(GetSourceContentResponseSchema)` to create a new message.
 */
export declare const GetSourceContentResponseSchema: GenMessage<GetSourceContentResponse>;
/**
 * A source to withdraw.
 *
 * @generated from message telha.v1.DeleteSourceRequest
 */
export type DeleteSourceRequest = Message<"telha.v1.DeleteSourceRequest"> & {
    /**
     * Its id.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * Without it the call is FAILED_PRECONDITION and says what would go.
     *
     * @generated from field: bool confirm = 2;
     */
    confirm: boolean;
};
/**
 * Describes the message telha.v1.DeleteSourceRequest.
 * Use `create(DeleteSourceRequestSchema)` to create a new message.
 */
export declare const DeleteSourceRequestSchema: GenMessage<DeleteSourceRequest>;
/**
 * The withdrawal is queued.
 *
 * @generated from message telha.v1.DeleteSourceResponse
 */
export type DeleteSourceResponse = Message<"telha.v1.DeleteSourceResponse"> & {
    /**
     * The job that publishes it.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.DeleteSourceResponse.
 * Use `create(DeleteSourceResponseSchema)` to create a new message.
 */
export declare const DeleteSourceResponseSchema: GenMessage<DeleteSourceResponse>;
/**
 * A connector whose chain of `sync:<name>` jobs should start.
 *
 * @generated from message telha.v1.RunConnectorRequest
 */
export type RunConnectorRequest = Message<"telha.v1.RunConnectorRequest"> & {
    /**
     * The worker id in the connector's token.
     *
     * @generated from field: string name = 1;
     */
    name: string;
    /**
     * The first job's payload: JSON that the connector understands. Empty means `{}`.
     *
     * @generated from field: bytes payload_json = 2;
     */
    payloadJson: Uint8Array;
};
/**
 * Describes the message telha.v1.RunConnectorRequest.
 * Use `create(RunConnectorRequestSchema)` to create a new message.
 */
export declare const RunConnectorRequestSchema: GenMessage<RunConnectorRequest>;
/**
 * The chain's unfinished job.
 *
 * @generated from message telha.v1.RunConnectorResponse
 */
export type RunConnectorResponse = Message<"telha.v1.RunConnectorResponse"> & {
    /**
     * Cancel it to stop the chain.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * The connector had a chain, so nothing was queued and the payload was not used.
     *
     * @generated from field: bool already_running = 2;
     */
    alreadyRunning: boolean;
};
/**
 * Describes the message telha.v1.RunConnectorResponse.
 * Use `create(RunConnectorResponseSchema)` to create a new message.
 */
export declare const RunConnectorResponseSchema: GenMessage<RunConnectorResponse>;
/**
 * Which questions to list.
 *
 * @generated from message telha.v1.ListClarificationsRequest
 */
export type ListClarificationsRequest = Message<"telha.v1.ListClarificationsRequest"> & {
    /**
     * Only those in this state.
     *
     * @generated from field: telha.v1.ClarificationState state = 1;
     */
    state: ClarificationState;
    /**
     * The most to return. 0 means 100.
     *
     * @generated from field: uint32 limit = 2;
     */
    limit: number;
    /**
     * The `next_cursor` of the page before.
     *
     * @generated from field: optional string cursor = 3;
     */
    cursor?: string | undefined;
};
/**
 * Describes the message telha.v1.ListClarificationsRequest.
 * Use `create(ListClarificationsRequestSchema)` to create a new message.
 */
export declare const ListClarificationsRequestSchema: GenMessage<ListClarificationsRequest>;
/**
 * A page of questions.
 *
 * @generated from message telha.v1.ListClarificationsResponse
 */
export type ListClarificationsResponse = Message<"telha.v1.ListClarificationsResponse"> & {
    /**
     * Oldest first.
     *
     * @generated from field: repeated telha.v1.Clarification clarifications = 1;
     */
    clarifications: Clarification[];
    /**
     * Present when there may be more, even after a short page.
     *
     * @generated from field: optional string next_cursor = 2;
     */
    nextCursor?: string | undefined;
    /**
     * Give the first page's to WatchClarifications, to hear of all that happens after it.
     *
     * @generated from field: uint64 position = 3;
     */
    position: bigint;
};
/**
 * Describes the message telha.v1.ListClarificationsResponse.
 * Use `create(ListClarificationsResponseSchema)` to create a new message.
 */
export declare const ListClarificationsResponseSchema: GenMessage<ListClarificationsResponse>;
/**
 * A question that a source version raised.
 *
 * @generated from message telha.v1.Clarification
 */
export type Clarification = Message<"telha.v1.Clarification"> & {
    /**
     * Also the id of the `clarify:temporal` job that asks it.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * Where it stands.
     *
     * @generated from field: telha.v1.ClarificationState state = 2;
     */
    state: ClarificationState;
    /**
     * As the worker put it.
     *
     * @generated from field: string question = 3;
     */
    question: string;
    /**
     * The label of each possible answer.
     *
     * @generated from field: repeated string options = 4;
     */
    options: string[];
    /**
     * Who is asked, in order.
     *
     * @generated from field: repeated string ranking = 5;
     */
    ranking: string[];
    /**
     * The source that raised it.
     *
     * @generated from field: string source_id = 6;
     */
    sourceId: string;
    /**
     * That source's name.
     *
     * @generated from field: string source_name = 7;
     */
    sourceName: string;
    /**
     * That source's version.
     *
     * @generated from field: uint64 source_version = 8;
     */
    sourceVersion: bigint;
    /**
     * How many records the answer moves.
     *
     * @generated from field: uint64 node_count = 9;
     */
    nodeCount: bigint;
    /**
     * The answer's position in `options`.
     *
     * @generated from field: optional uint32 chosen_option = 10;
     */
    chosenOption?: number | undefined;
    /**
     * Who gave the answer.
     *
     * @generated from field: string answered_by = 11;
     */
    answeredBy: string;
};
/**
 * Describes the message telha.v1.Clarification.
 * Use `create(ClarificationSchema)` to create a new message.
 */
export declare const ClarificationSchema: GenMessage<Clarification>;
/**
 * Where to start.
 *
 * @generated from message telha.v1.WatchClarificationsRequest
 */
export type WatchClarificationsRequest = Message<"telha.v1.WatchClarificationsRequest"> & {
    /**
     * The last position received. 0: from the beginning.
     *
     * @generated from field: uint64 after_position = 1;
     */
    afterPosition: bigint;
};
/**
 * Describes the message telha.v1.WatchClarificationsRequest.
 * Use `create(WatchClarificationsRequestSchema)` to create a new message.
 */
export declare const WatchClarificationsRequestSchema: GenMessage<WatchClarificationsRequest>;
/**
 * A question was raised, answered or withdrawn.
 *
 * @generated from message telha.v1.WatchClarificationsResponse
 */
export type WatchClarificationsResponse = Message<"telha.v1.WatchClarificationsResponse"> & {
    /**
     * Rises with each change.
     *
     * @generated from field: uint64 position = 1;
     */
    position: bigint;
    /**
     * As that change left it. Absent in the message that a quiet stream sends every 10 seconds.
     *
     * @generated from field: telha.v1.Clarification clarification = 2;
     */
    clarification?: Clarification | undefined;
};
/**
 * Describes the message telha.v1.WatchClarificationsResponse.
 * Use `create(WatchClarificationsResponseSchema)` to create a new message.
 */
export declare const WatchClarificationsResponseSchema: GenMessage<WatchClarificationsResponse>;
/**
 * An answer.
 *
 * @generated from message telha.v1.RespondToClarificationRequest
 */
export type RespondToClarificationRequest = Message<"telha.v1.RespondToClarificationRequest"> & {
    /**
     * The question.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * The position of the chosen option.
     *
     * @generated from field: uint32 option = 2;
     */
    option: number;
    /**
     * Who chose it, for the record.
     *
     * @generated from field: string answered_by = 3;
     */
    answeredBy: string;
};
/**
 * Describes the message telha.v1.RespondToClarificationRequest.
 * Use `create(RespondToClarificationRequestSchema)` to create a new message.
 */
export declare const RespondToClarificationRequestSchema: GenMessage<RespondToClarificationRequest>;
/**
 * The answer is durable.
 *
 * @generated from message telha.v1.RespondToClarificationResponse
 */
export type RespondToClarificationResponse = Message<"telha.v1.RespondToClarificationResponse"> & {
    /**
     * As it stands now.
     *
     * @generated from field: telha.v1.Clarification clarification = 1;
     */
    clarification?: Clarification | undefined;
    /**
     * The job that moves the records to the chosen spans.
     *
     * @generated from field: string job_id = 2;
     */
    jobId: string;
    /**
     * The transaction time from which those are visible. 0 if that job has not succeeded yet.
     *
     * @generated from field: uint64 tx_time = 3;
     */
    txTime: bigint;
};
/**
 * Describes the message telha.v1.RespondToClarificationResponse.
 * Use `create(RespondToClarificationResponseSchema)` to create a new message.
 */
export declare const RespondToClarificationResponseSchema: GenMessage<RespondToClarificationResponse>;
/**
 * What a worker can do.
 *
 * @generated from message telha.v1.PollJobsRequest
 */
export type PollJobsRequest = Message<"telha.v1.PollJobsRequest"> & {
    /**
     * Must be the token's worker id, or the call is PERMISSION_DENIED.
     *
     * @generated from field: string worker_id = 1;
     */
    workerId: string;
    /**
     * Narrows the kinds that the token's audience may lease: `pdf` stands for `ingest:pdf`. Empty: all of
     * them.
     *
     * @generated from field: repeated string formats = 2;
     */
    formats: string[];
    /**
     * The most leases that this stream holds at once. 0 means 1.
     *
     * @generated from field: uint32 max_in_flight = 3;
     */
    maxInFlight: number;
};
/**
 * Describes the message telha.v1.PollJobsRequest.
 * Use `create(PollJobsRequestSchema)` to create a new message.
 */
export declare const PollJobsRequestSchema: GenMessage<PollJobsRequest>;
/**
 * A job, leased to the caller.
 *
 * @generated from message telha.v1.JobPayload
 */
export type JobPayload = Message<"telha.v1.JobPayload"> & {
    /**
     * A UUID.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * Whose job it is.
     *
     * @generated from field: string tenant_id = 2;
     */
    tenantId: string;
    /**
     * That tenant's organization.
     *
     * @generated from field: string organization_id = 3;
     */
    organizationId: string;
    /**
     * `ingest:<format>`, `clarify:temporal` or `sync:<connector>`.
     *
     * @generated from field: string kind = 4;
     */
    kind: string;
    /**
     * For ingestion, `{sourceId, version, name, size, sha256, options, contentBase64?}`; content over 256
     * KiB is left out, and FetchContent streams it. For a clarification, `{clarificationId, sourceId, name,
     * question, options: [{label}], ranking, nodeCount}`. For a connector, what RunConnector or its last
     * `nextPayload` gave.
     *
     * @generated from field: bytes payload_json = 5;
     */
    payloadJson: Uint8Array;
    /**
     * When the lease runs out unless it is extended, in microseconds since 1970.
     *
     * @generated from field: uint64 lease_deadline = 6;
     */
    leaseDeadline: bigint;
    /**
     * How many earlier attempts failed.
     *
     * @generated from field: uint32 attempts = 7;
     */
    attempts: number;
    /**
     * Rises with each lease of the job. Send it back, so that an attempt that was given up on cannot be
     * taken for this one.
     *
     * @generated from field: uint64 lease_generation = 8;
     */
    leaseGeneration: bigint;
};
/**
 * Describes the message telha.v1.JobPayload.
 * Use `create(JobPayloadSchema)` to create a new message.
 */
export declare const JobPayloadSchema: GenMessage<JobPayload>;
/**
 * A worker's result, or one part of it.
 *
 * @generated from message telha.v1.IngestionResult
 */
export type IngestionResult = Message<"telha.v1.IngestionResult"> & {
    /**
     * The leased job.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * False reports a failure, which ends the lease and counts an attempt.
     *
     * @generated from field: bool success = 2;
     */
    success: boolean;
    /**
     * For `ingest:` jobs a submission, `{seq, partial, text, spans, nodes, edges, setAside, ambiguities,
     * stats}`. For `sync:` jobs, `{v: 1, sync: true, nextPayload?, delaySecs?, stats?}`. Unknown keys are
     * refused.
     *
     * @generated from field: bytes result_json = 3;
     */
    resultJson: Uint8Array;
    /**
     * Why it failed, for the job's owner to read.
     *
     * @generated from field: string failure_reason = 4;
     */
    failureReason: string;
    /**
     * The failure would happen again, so the job is not retried.
     *
     * @generated from field: bool permanent = 5;
     */
    permanent: boolean;
    /**
     * From the job's payload. Absent: the lease is checked by the token's worker id alone.
     *
     * @generated from field: optional uint64 lease_generation = 6;
     */
    leaseGeneration?: bigint | undefined;
};
/**
 * Describes the message telha.v1.IngestionResult.
 * Use `create(IngestionResultSchema)` to create a new message.
 */
export declare const IngestionResultSchema: GenMessage<IngestionResult>;
/**
 * The result is durable.
 *
 * @generated from message telha.v1.SubmitResponse
 */
export type SubmitResponse = Message<"telha.v1.SubmitResponse"> & {
    /**
     * True in every reply. A refusal is an error status.
     *
     * @generated from field: bool accepted = 1;
     */
    accepted: boolean;
    /**
     * The ids of this submission's nodes, in its order.
     *
     * @generated from field: repeated string node_ids = 2;
     */
    nodeIds: string[];
    /**
     * The lease's new deadline after a partial submission. 0 once the worker's part is over.
     *
     * @generated from field: uint64 lease_deadline = 3;
     */
    leaseDeadline: bigint;
};
/**
 * Describes the message telha.v1.SubmitResponse.
 * Use `create(SubmitResponseSchema)` to create a new message.
 */
export declare const SubmitResponseSchema: GenMessage<SubmitResponse>;
/**
 * Leases to extend.
 *
 * @generated from message telha.v1.HeartbeatRequest
 */
export type HeartbeatRequest = Message<"telha.v1.HeartbeatRequest"> & {
    /**
     * Must be the token's worker id, or the call is PERMISSION_DENIED.
     *
     * @generated from field: string worker_id = 1;
     */
    workerId: string;
    /**
     * Their jobs.
     *
     * @generated from field: repeated string job_ids = 2;
     */
    jobIds: string[];
    /**
     * One for each job, or none.
     *
     * @generated from field: repeated uint64 lease_generations = 3;
     */
    leaseGenerations: bigint[];
};
/**
 * Describes the message telha.v1.HeartbeatRequest.
 * Use `create(HeartbeatRequestSchema)` to create a new message.
 */
export declare const HeartbeatRequestSchema: GenMessage<HeartbeatRequest>;
/**
 * The leases that still stand.
 *
 * @generated from message telha.v1.HeartbeatResponse
 */
export type HeartbeatResponse = Message<"telha.v1.HeartbeatResponse"> & {
    /**
     * A job that is missing here is no longer the caller's: stop working on it.
     *
     * @generated from field: repeated string extended = 1;
     */
    extended: string[];
    /**
     * The earliest of their new deadlines. 0 if there are none.
     *
     * @generated from field: uint64 lease_deadline = 2;
     */
    leaseDeadline: bigint;
};
/**
 * Describes the message telha.v1.HeartbeatResponse.
 * Use `create(HeartbeatResponseSchema)` to create a new message.
 */
export declare const HeartbeatResponseSchema: GenMessage<HeartbeatResponse>;
/**
 * A leased `ingest:` job whose source is wanted.
 *
 * @generated from message telha.v1.FetchContentRequest
 */
export type FetchContentRequest = Message<"telha.v1.FetchContentRequest"> & {
    /**
     * The job.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * From the job's payload. Absent: the lease is checked by the token's worker id alone.
     *
     * @generated from field: optional uint64 lease_generation = 2;
     */
    leaseGeneration?: bigint | undefined;
    /**
     * The first byte wanted, to resume a broken stream.
     *
     * @generated from field: uint64 start = 3;
     */
    start: bigint;
};
/**
 * Describes the message telha.v1.FetchContentRequest.
 * Use `create(FetchContentRequestSchema)` to create a new message.
 */
export declare const FetchContentRequestSchema: GenMessage<FetchContentRequest>;
/**
 * One piece of the source.
 *
 * @generated from message telha.v1.FetchContentResponse
 */
export type FetchContentResponse = Message<"telha.v1.FetchContentResponse"> & {
    /**
     * The next bytes, in order.
     *
     * @generated from field: bytes content = 1;
     */
    content: Uint8Array;
};
/**
 * Describes the message telha.v1.FetchContentResponse.
 * Use `create(FetchContentResponseSchema)` to create a new message.
 */
export declare const FetchContentResponseSchema: GenMessage<FetchContentResponse>;
/**
 * What came of asking one person.
 *
 * @generated from message telha.v1.SubmitClarificationRequest
 */
export type SubmitClarificationRequest = Message<"telha.v1.SubmitClarificationRequest"> & {
    /**
     * The leased `clarify:` job.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * From the job's payload. Absent: the lease is checked by the token's worker id alone.
     *
     * @generated from field: optional uint64 lease_generation = 2;
     */
    leaseGeneration?: bigint | undefined;
    /**
     * The position of the chosen option. Absent: no answer, so the next attempt asks the next person.
     *
     * @generated from field: optional uint32 option = 3;
     */
    option?: number | undefined;
};
/**
 * Describes the message telha.v1.SubmitClarificationRequest.
 * Use `create(SubmitClarificationRequestSchema)` to create a new message.
 */
export declare const SubmitClarificationRequestSchema: GenMessage<SubmitClarificationRequest>;
/**
 * The report is durable.
 *
 * @generated from message telha.v1.SubmitClarificationResponse
 */
export type SubmitClarificationResponse = Message<"telha.v1.SubmitClarificationResponse"> & {
    /**
     * The transaction time from which the answer's spans are visible. 0 with no answer, or if they are
     * still being moved.
     *
     * @generated from field: uint64 tx_time = 1;
     */
    txTime: bigint;
};
/**
 * Describes the message telha.v1.SubmitClarificationResponse.
 * Use `create(SubmitClarificationResponseSchema)` to create a new message.
 */
export declare const SubmitClarificationResponseSchema: GenMessage<SubmitClarificationResponse>;
/**
 * One message of a connector's upload.
 *
 * @generated from message telha.v1.PushSourceRequest
 */
export type PushSourceRequest = Message<"telha.v1.PushSourceRequest"> & {
    /**
     * The leased `sync:` job. First message only.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * From the job's payload. Absent: the lease is checked by the token's worker id alone.
     *
     * @generated from field: optional uint64 lease_generation = 2;
     */
    leaseGeneration?: bigint | undefined;
    /**
     * The same name again is the source's next version. First message only.
     *
     * @generated from field: string source_name = 3;
     */
    sourceName: string;
    /**
     * Up to 64 of `a-z0-9._-`, such as `csv`. The job's kind is `ingest:<format>`. First message only.
     *
     * @generated from field: string format = 4;
     */
    format: string;
    /**
     * A JSON object for the format's worker, or nothing. First message only.
     *
     * @generated from field: bytes options_json = 5;
     */
    optionsJson: Uint8Array;
    /**
     * The next bytes of the source. Any message.
     *
     * @generated from field: bytes content = 6;
     */
    content: Uint8Array;
};
/**
 * Describes the message telha.v1.PushSourceRequest.
 * Use `create(PushSourceRequestSchema)` to create a new message.
 */
export declare const PushSourceRequestSchema: GenMessage<PushSourceRequest>;
/**
 * The upload is stored.
 *
 * @generated from message telha.v1.PushSourceResponse
 */
export type PushSourceResponse = Message<"telha.v1.PushSourceResponse"> & {
    /**
     * The job that ingests it. When `unchanged`, that of the existing version, which may be past keeping.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * A UUID, the same for every version.
     *
     * @generated from field: string source_id = 2;
     */
    sourceId: string;
    /**
     * The bytes, format and options equal the latest version's, and that one is pending, or is live with no
     * row set aside. Nothing was queued.
     *
     * @generated from field: bool unchanged = 3;
     */
    unchanged: boolean;
    /**
     * The version, counted from 1.
     *
     * @generated from field: uint64 source_version = 4;
     */
    sourceVersion: bigint;
};
/**
 * Describes the message telha.v1.PushSourceResponse.
 * Use `create(PushSourceResponseSchema)` to create a new message.
 */
export declare const PushSourceResponseSchema: GenMessage<PushSourceResponse>;
/**
 * One of the connector's own sources, to withdraw.
 *
 * @generated from message telha.v1.RemoveSourceRequest
 */
export type RemoveSourceRequest = Message<"telha.v1.RemoveSourceRequest"> & {
    /**
     * The leased `sync:` job.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * From the job's payload. Absent: the lease is checked by the token's worker id alone.
     *
     * @generated from field: optional uint64 lease_generation = 2;
     */
    leaseGeneration?: bigint | undefined;
    /**
     * The name that it was pushed under.
     *
     * @generated from field: string source_name = 3;
     */
    sourceName: string;
};
/**
 * Describes the message telha.v1.RemoveSourceRequest.
 * Use `create(RemoveSourceRequestSchema)` to create a new message.
 */
export declare const RemoveSourceRequestSchema: GenMessage<RemoveSourceRequest>;
/**
 * The withdrawal is queued.
 *
 * @generated from message telha.v1.RemoveSourceResponse
 */
export type RemoveSourceResponse = Message<"telha.v1.RemoveSourceResponse"> & {
    /**
     * The job that publishes it. Empty if the connector has no source of that name.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.RemoveSourceResponse.
 * Use `create(RemoveSourceResponseSchema)` to create a new message.
 */
export declare const RemoveSourceResponseSchema: GenMessage<RemoveSourceResponse>;
/**
 * When to look.
 *
 * @generated from message telha.v1.DescribeLabelsRequest
 */
export type DescribeLabelsRequest = Message<"telha.v1.DescribeLabelsRequest"> & {
    /**
     * A JSON object with any of `atValidTime`, `atTxTime` and `atSourceTime`. Empty: now.
     *
     * @generated from field: bytes coordinate_json = 1;
     */
    coordinateJson: Uint8Array;
};
/**
 * Describes the message telha.v1.DescribeLabelsRequest.
 * Use `create(DescribeLabelsRequestSchema)` to create a new message.
 */
export declare const DescribeLabelsRequestSchema: GenMessage<DescribeLabelsRequest>;
/**
 * What the tenant holds at a coordinate.
 *
 * @generated from message telha.v1.DescribeLabelsResponse
 */
export type DescribeLabelsResponse = Message<"telha.v1.DescribeLabelsResponse"> & {
    /**
     * The labels of records.
     *
     * @generated from field: repeated telha.v1.LabelDescription labels = 1;
     */
    labels: LabelDescription[];
    /**
     * The types of relationships.
     *
     * @generated from field: repeated telha.v1.LabelDescription relationship_types = 2;
     */
    relationshipTypes: LabelDescription[];
    /**
     * The times that were read, as a JSON object whose keys can be pasted into a query.
     *
     * @generated from field: bytes coordinate_json = 3;
     */
    coordinateJson: Uint8Array;
};
/**
 * Describes the message telha.v1.DescribeLabelsResponse.
 * Use `create(DescribeLabelsResponseSchema)` to create a new message.
 */
export declare const DescribeLabelsResponseSchema: GenMessage<DescribeLabelsResponse>;
/**
 * A label or a relationship type.
 *
 * @generated from message telha.v1.LabelDescription
 */
export type LabelDescription = Message<"telha.v1.LabelDescription"> & {
    /**
     * The label or type.
     *
     * @generated from field: string name = 1;
     */
    name: string;
    /**
     * How many are visible at the coordinate.
     *
     * @generated from field: uint64 count = 2;
     */
    count: bigint;
    /**
     * The properties seen on them.
     *
     * @generated from field: repeated telha.v1.FieldDescription fields = 3;
     */
    fields: FieldDescription[];
    /**
     * There are more properties than are listed.
     *
     * @generated from field: bool fields_truncated = 4;
     */
    fieldsTruncated: boolean;
};
/**
 * Describes the message telha.v1.LabelDescription.
 * Use `create(LabelDescriptionSchema)` to create a new message.
 */
export declare const LabelDescriptionSchema: GenMessage<LabelDescription>;
/**
 * A property seen under a label or type.
 *
 * @generated from message telha.v1.FieldDescription
 */
export type FieldDescription = Message<"telha.v1.FieldDescription"> & {
    /**
     * Dotted, as in a query.
     *
     * @generated from field: string path = 1;
     */
    path: string;
    /**
     * The JSON types that it takes.
     *
     * @generated from field: repeated string types = 2;
     */
    types: string[];
    /**
     * How many have it.
     *
     * @generated from field: uint64 count = 3;
     */
    count: bigint;
};
/**
 * Describes the message telha.v1.FieldDescription.
 * Use `create(FieldDescriptionSchema)` to create a new message.
 */
export declare const FieldDescriptionSchema: GenMessage<FieldDescription>;
/**
 * An index to build.
 *
 * @generated from message telha.v1.CreateIndexRequest
 */
export type CreateIndexRequest = Message<"telha.v1.CreateIndexRequest"> & {
    /**
     * The label to cover.
     *
     * @generated from field: string label = 1;
     */
    label: string;
    /**
     * What it should serve.
     *
     * @generated from field: telha.v1.IndexKind kind = 2;
     */
    kind: IndexKind;
    /**
     * Dotted property paths, most significant first.
     *
     * @generated from field: repeated string fields = 3;
     */
    fields: string[];
    /**
     * Empty: the server names it after its fields.
     *
     * @generated from field: string name = 4;
     */
    name: string;
};
/**
 * Describes the message telha.v1.CreateIndexRequest.
 * Use `create(CreateIndexRequestSchema)` to create a new message.
 */
export declare const CreateIndexRequestSchema: GenMessage<CreateIndexRequest>;
/**
 * The index, which may not be ready yet.
 *
 * @generated from message telha.v1.CreateIndexResponse
 */
export type CreateIndexResponse = Message<"telha.v1.CreateIndexResponse"> & {
    /**
     * As it stands now.
     *
     * @generated from field: telha.v1.Index index = 1;
     */
    index?: Index | undefined;
    /**
     * The job that builds it. Empty when there is nothing to build.
     *
     * @generated from field: string job_id = 2;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.CreateIndexResponse.
 * Use `create(CreateIndexResponseSchema)` to create a new message.
 */
export declare const CreateIndexResponseSchema: GenMessage<CreateIndexResponse>;
/**
 * An index on the records of one label.
 *
 * @generated from message telha.v1.Index
 */
export type Index = Message<"telha.v1.Index"> & {
    /**
     * The label that it covers.
     *
     * @generated from field: string label = 1;
     */
    label: string;
    /**
     * What it serves.
     *
     * @generated from field: telha.v1.IndexKind kind = 2;
     */
    kind: IndexKind;
    /**
     * Dotted property paths, most significant first.
     *
     * @generated from field: repeated string fields = 3;
     */
    fields: string[];
    /**
     * Unique within the label.
     *
     * @generated from field: string name = 4;
     */
    name: string;
    /**
     * It is built, and queries use it.
     *
     * @generated from field: bool ready = 5;
     */
    ready: boolean;
    /**
     * How many records it has still to take in.
     *
     * @generated from field: uint64 pending = 6;
     */
    pending: bigint;
};
/**
 * Describes the message telha.v1.Index.
 * Use `create(IndexSchema)` to create a new message.
 */
export declare const IndexSchema: GenMessage<Index>;
/**
 * An index to remove.
 *
 * @generated from message telha.v1.DropIndexRequest
 */
export type DropIndexRequest = Message<"telha.v1.DropIndexRequest"> & {
    /**
     * Its label. Empty: any label that has an index of this name.
     *
     * @generated from field: string label = 1;
     */
    label: string;
    /**
     * Its name.
     *
     * @generated from field: string name = 2;
     */
    name: string;
};
/**
 * Describes the message telha.v1.DropIndexRequest.
 * Use `create(DropIndexRequestSchema)` to create a new message.
 */
export declare const DropIndexRequestSchema: GenMessage<DropIndexRequest>;
/**
 * The index is gone.
 *
 * @generated from message telha.v1.DropIndexResponse
 */
export type DropIndexResponse = Message<"telha.v1.DropIndexResponse"> & {};
/**
 * Describes the message telha.v1.DropIndexResponse.
 * Use `create(DropIndexResponseSchema)` to create a new message.
 */
export declare const DropIndexResponseSchema: GenMessage<DropIndexResponse>;
/**
 * Which indexes to list.
 *
 * @generated from message telha.v1.ListIndexesRequest
 */
export type ListIndexesRequest = Message<"telha.v1.ListIndexesRequest"> & {
    /**
     * Only this label's. Empty: all.
     *
     * @generated from field: string label = 1;
     */
    label: string;
};
/**
 * Describes the message telha.v1.ListIndexesRequest.
 * Use `create(ListIndexesRequestSchema)` to create a new message.
 */
export declare const ListIndexesRequestSchema: GenMessage<ListIndexesRequest>;
/**
 * The indexes.
 *
 * @generated from message telha.v1.ListIndexesResponse
 */
export type ListIndexesResponse = Message<"telha.v1.ListIndexesResponse"> & {
    /**
     * Ready or not.
     *
     * @generated from field: repeated telha.v1.Index indexes = 1;
     */
    indexes: Index[];
};
/**
 * Describes the message telha.v1.ListIndexesResponse.
 * Use `create(ListIndexesResponseSchema)` to create a new message.
 */
export declare const ListIndexesResponseSchema: GenMessage<ListIndexesResponse>;
/**
 * A job to read.
 *
 * @generated from message telha.v1.GetSchemaJobRequest
 */
export type GetSchemaJobRequest = Message<"telha.v1.GetSchemaJobRequest"> & {
    /**
     * Its id.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.GetSchemaJobRequest.
 * Use `create(GetSchemaJobRequestSchema)` to create a new message.
 */
export declare const GetSchemaJobRequestSchema: GenMessage<GetSchemaJobRequest>;
/**
 * The job.
 *
 * @generated from message telha.v1.GetSchemaJobResponse
 */
export type GetSchemaJobResponse = Message<"telha.v1.GetSchemaJobResponse"> & {
    /**
     * As it stands now.
     *
     * @generated from field: telha.v1.Job job = 1;
     */
    job?: Job | undefined;
};
/**
 * Describes the message telha.v1.GetSchemaJobResponse.
 * Use `create(GetSchemaJobResponseSchema)` to create a new message.
 */
export declare const GetSchemaJobResponseSchema: GenMessage<GetSchemaJobResponse>;
/**
 * Which dead letters to count.
 *
 * @generated from message telha.v1.CountDeadLettersRequest
 */
export type CountDeadLettersRequest = Message<"telha.v1.CountDeadLettersRequest"> & {
    /**
     * Only this source's.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * Only this job's.
     *
     * @generated from field: string job_id = 2;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.CountDeadLettersRequest.
 * Use `create(CountDeadLettersRequestSchema)` to create a new message.
 */
export declare const CountDeadLettersRequestSchema: GenMessage<CountDeadLettersRequest>;
/**
 * The counts.
 *
 * @generated from message telha.v1.CountDeadLettersResponse
 */
export type CountDeadLettersResponse = Message<"telha.v1.CountDeadLettersResponse"> & {
    /**
     * Rows and failed jobs together.
     *
     * @generated from field: uint64 count = 1;
     */
    count: bigint;
    /**
     * How many of them are failed jobs.
     *
     * @generated from field: uint64 failed_jobs = 2;
     */
    failedJobs: bigint;
};
/**
 * Describes the message telha.v1.CountDeadLettersResponse.
 * Use `create(CountDeadLettersResponseSchema)` to create a new message.
 */
export declare const CountDeadLettersResponseSchema: GenMessage<CountDeadLettersResponse>;
/**
 * Which dead letters to send.
 *
 * @generated from message telha.v1.StreamDeadLettersRequest
 */
export type StreamDeadLettersRequest = Message<"telha.v1.StreamDeadLettersRequest"> & {
    /**
     * Only this source's.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * Only this job's.
     *
     * @generated from field: string job_id = 2;
     */
    jobId: string;
};
/**
 * Describes the message telha.v1.StreamDeadLettersRequest.
 * Use `create(StreamDeadLettersRequestSchema)` to create a new message.
 */
export declare const StreamDeadLettersRequestSchema: GenMessage<StreamDeadLettersRequest>;
/**
 * Failed jobs come first, then rows, job by job.
 *
 * @generated from message telha.v1.StreamDeadLettersResponse
 */
export type StreamDeadLettersResponse = Message<"telha.v1.StreamDeadLettersResponse"> & {
    /**
     * The next one.
     *
     * @generated from field: telha.v1.DeadLetter dead_letter = 1;
     */
    deadLetter?: DeadLetter | undefined;
};
/**
 * Describes the message telha.v1.StreamDeadLettersResponse.
 * Use `create(StreamDeadLettersResponseSchema)` to create a new message.
 */
export declare const StreamDeadLettersResponseSchema: GenMessage<StreamDeadLettersResponse>;
/**
 * A job that failed, or one row of a job that succeeded. A source's rows stay until they are cleared or its
 * next version is published.
 *
 * @generated from message telha.v1.DeadLetter
 */
export type DeadLetter = Message<"telha.v1.DeadLetter"> & {
    /**
     * The job.
     *
     * @generated from field: string job_id = 1;
     */
    jobId: string;
    /**
     * Its kind.
     *
     * @generated from field: string job_kind = 2;
     */
    jobKind: string;
    /**
     * What was wrong.
     *
     * @generated from field: string reason = 3;
     */
    reason: string;
    /**
     * The job failed, and there is no row.
     *
     * @generated from field: bool whole_job = 4;
     */
    wholeJob: boolean;
    /**
     * The source, if there is one.
     *
     * @generated from field: string source_id = 5;
     */
    sourceId: string;
    /**
     * That source's name.
     *
     * @generated from field: string source_name = 6;
     */
    sourceName: string;
    /**
     * That source's version.
     *
     * @generated from field: uint64 source_version = 7;
     */
    sourceVersion: bigint;
    /**
     * The records and relationships that the row would have written.
     *
     * @generated from field: repeated string ids = 8;
     */
    ids: string[];
    /**
     * The row's first byte in the source's text.
     *
     * @generated from field: uint64 start = 9;
     */
    start: bigint;
    /**
     * The byte after its last.
     *
     * @generated from field: uint64 end = 10;
     */
    end: bigint;
    /**
     * Where a person would look, such as `{"line":7}`.
     *
     * @generated from field: bytes locator_json = 11;
     */
    locatorJson: Uint8Array;
    /**
     * The row's text, cut at 4 KiB. For a row with no span, its properties.
     *
     * @generated from field: string text = 12;
     */
    text: string;
};
/**
 * Describes the message telha.v1.DeadLetter.
 * Use `create(DeadLetterSchema)` to create a new message.
 */
export declare const DeadLetterSchema: GenMessage<DeadLetter>;
/**
 * Which dead letters to forget.
 *
 * @generated from message telha.v1.ClearDeadLettersRequest
 */
export type ClearDeadLettersRequest = Message<"telha.v1.ClearDeadLettersRequest"> & {
    /**
     * Only this source's.
     *
     * @generated from field: string source_id = 1;
     */
    sourceId: string;
    /**
     * Only this job's.
     *
     * @generated from field: string job_id = 2;
     */
    jobId: string;
    /**
     * Without it the call is FAILED_PRECONDITION and says what would go.
     *
     * @generated from field: bool confirm = 3;
     */
    confirm: boolean;
};
/**
 * Describes the message telha.v1.ClearDeadLettersRequest.
 * Use `create(ClearDeadLettersRequestSchema)` to create a new message.
 */
export declare const ClearDeadLettersRequestSchema: GenMessage<ClearDeadLettersRequest>;
/**
 * They are gone.
 *
 * @generated from message telha.v1.ClearDeadLettersResponse
 */
export type ClearDeadLettersResponse = Message<"telha.v1.ClearDeadLettersResponse"> & {
    /**
     * Rows and failed jobs together.
     *
     * @generated from field: uint64 cleared = 1;
     */
    cleared: bigint;
};
/**
 * Describes the message telha.v1.ClearDeadLettersResponse.
 * Use `create(ClearDeadLettersResponseSchema)` to create a new message.
 */
export declare const ClearDeadLettersResponseSchema: GenMessage<ClearDeadLettersResponse>;
/**
 * Asks for the server's versions.
 *
 * @generated from message telha.v1.GetServerInfoRequest
 */
export type GetServerInfoRequest = Message<"telha.v1.GetServerInfoRequest"> & {};
/**
 * Describes the message telha.v1.GetServerInfoRequest.
 * Use `create(GetServerInfoRequestSchema)` to create a new message.
 */
export declare const GetServerInfoRequestSchema: GenMessage<GetServerInfoRequest>;
/**
 * A running server.
 *
 * @generated from message telha.v1.ServerInfo
 */
export type ServerInfo = Message<"telha.v1.ServerInfo"> & {
    /**
     * The release, such as `0.1.0`.
     *
     * @generated from field: string daemon_version = 1;
     */
    daemonVersion: string;
    /**
     * The version in the package name.
     *
     * @generated from field: uint32 protocol_major = 2;
     */
    protocolMajor: number;
    /**
     * Rises with each release that adds to the contract.
     *
     * @generated from field: uint32 protocol_minor = 3;
     */
    protocolMinor: number;
    /**
     * When the process started.
     *
     * @generated from field: google.protobuf.Timestamp started_at = 4;
     */
    startedAt?: Timestamp | undefined;
    /**
     * The settings file in use. Empty if there is none, and for every audience but `operator`.
     *
     * @generated from field: string config_path = 5;
     */
    configPath: string;
};
/**
 * Describes the message telha.v1.ServerInfo.
 * Use `create(ServerInfoSchema)` to create a new message.
 */
export declare const ServerInfoSchema: GenMessage<ServerInfo>;
/**
 * Asks what the server can do.
 *
 * @generated from message telha.v1.GetCapabilitiesRequest
 */
export type GetCapabilitiesRequest = Message<"telha.v1.GetCapabilitiesRequest"> & {};
/**
 * Describes the message telha.v1.GetCapabilitiesRequest.
 * Use `create(GetCapabilitiesRequestSchema)` to create a new message.
 */
export declare const GetCapabilitiesRequestSchema: GenMessage<GetCapabilitiesRequest>;
/**
 * What the server can do.
 *
 * @generated from message telha.v1.GetCapabilitiesResponse
 */
export type GetCapabilitiesResponse = Message<"telha.v1.GetCapabilitiesResponse"> & {
    /**
     * Only those that are available.
     *
     * @generated from field: repeated telha.v1.Capability capabilities = 1;
     */
    capabilities: Capability[];
};
/**
 * Describes the message telha.v1.GetCapabilitiesResponse.
 * Use `create(GetCapabilitiesResponseSchema)` to create a new message.
 */
export declare const GetCapabilitiesResponseSchema: GenMessage<GetCapabilitiesResponse>;
/**
 * Something that a server can do.
 *
 * @generated from message telha.v1.Capability
 */
export type Capability = Message<"telha.v1.Capability"> & {
    /**
     * Stable. Programs decide by this.
     *
     * @generated from field: string id = 1;
     */
    id: string;
    /**
     * For people. The wording may change.
     *
     * @generated from field: string name = 2;
     */
    name: string;
};
/**
 * Describes the message telha.v1.Capability.
 * Use `create(CapabilitySchema)` to create a new message.
 */
export declare const CapabilitySchema: GenMessage<Capability>;
/**
 * Asks how to present a token.
 *
 * @generated from message telha.v1.GetAuthSchemeRequest
 */
export type GetAuthSchemeRequest = Message<"telha.v1.GetAuthSchemeRequest"> & {};
/**
 * Describes the message telha.v1.GetAuthSchemeRequest.
 * Use `create(GetAuthSchemeRequestSchema)` to create a new message.
 */
export declare const GetAuthSchemeRequestSchema: GenMessage<GetAuthSchemeRequest>;
/**
 * A token is accepted as `<header>: <scheme> <token>`, and always as `x-telha-token: <token>`.
 *
 * @generated from message telha.v1.GetAuthSchemeResponse
 */
export type GetAuthSchemeResponse = Message<"telha.v1.GetAuthSchemeResponse"> & {
    /**
     * `authorization`, unless the server is set otherwise.
     *
     * @generated from field: string header = 1;
     */
    header: string;
    /**
     * `Bearer`, unless the server is set otherwise. Case is ignored.
     *
     * @generated from field: string scheme = 2;
     */
    scheme: string;
};
/**
 * Describes the message telha.v1.GetAuthSchemeResponse.
 * Use `create(GetAuthSchemeResponseSchema)` to create a new message.
 */
export declare const GetAuthSchemeResponseSchema: GenMessage<GetAuthSchemeResponse>;
/**
 * Where a job stands.
 *
 * @generated from enum telha.v1.JobState
 */
export declare enum JobState {
    /**
     * In a filter, any state.
     *
     * @generated from enum value: JOB_STATE_UNSPECIFIED = 0;
     */
    UNSPECIFIED = 0,
    /**
     * Waiting for a worker, for a delay to pass, or for an earlier job of its source.
     *
     * @generated from enum value: JOB_STATE_QUEUED = 1;
     */
    QUEUED = 1,
    /**
     * A worker, or the server itself, is at work on it.
     *
     * @generated from enum value: JOB_STATE_LEASED = 2;
     */
    LEASED = 2,
    /**
     * Done, and its data is visible.
     *
     * @generated from enum value: JOB_STATE_SUCCEEDED = 3;
     */
    SUCCEEDED = 3,
    /**
     * Out of attempts, or refused for good. It stays until it is retried or cleared from dead letters.
     *
     * @generated from enum value: JOB_STATE_FAILED = 4;
     */
    FAILED = 4,
    /**
     * Stopped by CancelJob, or no longer needed.
     *
     * @generated from enum value: JOB_STATE_CANCELLED = 5;
     */
    CANCELLED = 5
}
/**
 * Describes the enum telha.v1.JobState.
 */
export declare const JobStateSchema: GenEnum<JobState>;
/**
 * Where a question stands.
 *
 * @generated from enum telha.v1.ClarificationState
 */
export declare enum ClarificationState {
    /**
     * In a filter, any state.
     *
     * @generated from enum value: CLARIFICATION_STATE_UNSPECIFIED = 0;
     */
    UNSPECIFIED = 0,
    /**
     * Its records carry a guess.
     *
     * @generated from enum value: CLARIFICATION_STATE_OPEN = 1;
     */
    OPEN = 1,
    /**
     * The first answer has been taken.
     *
     * @generated from enum value: CLARIFICATION_STATE_ANSWERED = 2;
     */
    ANSWERED = 2,
    /**
     * A later version of the source took the place of the one that asked.
     *
     * @generated from enum value: CLARIFICATION_STATE_WITHDRAWN = 3;
     */
    WITHDRAWN = 3
}
/**
 * Describes the enum telha.v1.ClarificationState.
 */
export declare const ClarificationStateSchema: GenEnum<ClarificationState>;
/**
 * What an index serves.
 *
 * @generated from enum telha.v1.IndexKind
 */
export declare enum IndexKind {
    /**
     * In a request, the same as a value index.
     *
     * @generated from enum value: INDEX_KIND_UNSPECIFIED = 0;
     */
    UNSPECIFIED = 0,
    /**
     * Equality, `$in`, ranges and order on its fields.
     *
     * @generated from enum value: INDEX_KIND_VALUE = 1;
     */
    VALUE = 1
}
/**
 * Describes the enum telha.v1.IndexKind.
 */
export declare const IndexKindSchema: GenEnum<IndexKind>;
/**
 * Reads and writes the records of one tenant: the one that the call's token names.
 *
 * The token travels as `x-telha-token`, or as `authorization: Bearer <token>`. A unary call must have a
 * deadline. Each write call is atomic, is on disk when it is acknowledged, and is seen by the next read.
 *
 * Times are microseconds since 1970-01-01 UTC. An id is a UUID; wherever one is accepted, text with a
 * slash inside, such as `Airport/FRA`, stands for the version 5 UUID of `telha:Airport/FRA` in the URL
 * namespace. A field named `*_json` holds UTF-8 JSON.
 *
 * @generated from service telha.v1.AppLayerService
 */
export declare const AppLayerService: GenService<{
    /**
     * Writes new records, and the relationships nested in them.
     *
     * ALREADY_EXISTS if an id has any version, unless that record sets `upsert`.
     *
     * Audiences: app.
     * Retry: safe only with the same request and a non-empty `idempotency_key`.
     *
     * @generated from rpc telha.v1.AppLayerService.CreateRecords
     */
    createRecords: {
        methodKind: "unary";
        input: typeof CreateRecordsRequestSchema;
        output: typeof CreateRecordsResponseSchema;
    };
    /**
     * Replaces or patches a record over a span of valid time. Earlier versions stay readable.
     *
     * NOT_FOUND for an unknown id. FAILED_PRECONDITION if a replacement touches a deletion and does not
     * set `revive`, or if a patch finds nothing in its span. ABORTED if `expected_tx_time` is out of date.
     *
     * Audiences: app.
     * Retry: safe only with the same request and a non-empty `idempotency_key`.
     *
     * @generated from rpc telha.v1.AppLayerService.UpdateRecord
     */
    updateRecord: {
        methodKind: "unary";
        input: typeof UpdateRecordRequestSchema;
        output: typeof UpdateRecordResponseSchema;
    };
    /**
     * Ends a record and its relationships, or one relationship, over a span of valid time. Earlier
     * versions stay readable.
     *
     * NOT_FOUND for an unknown id. ABORTED if `expected_tx_time` is out of date.
     *
     * Audiences: app.
     * Retry: safe only with the same request and a non-empty `idempotency_key`.
     *
     * @generated from rpc telha.v1.AppLayerService.DeleteRecord
     */
    deleteRecord: {
        methodKind: "unary";
        input: typeof DeleteRecordRequestSchema;
        output: typeof DeleteRecordResponseSchema;
    };
    /**
     * Applies records, updates, relationships and deletes, in that order, as one commit. If one write is
     * refused, none is made.
     *
     * Audiences: app.
     * Retry: safe only with the same request and a non-empty `idempotency_key`.
     *
     * @generated from rpc telha.v1.AppLayerService.BatchWrite
     */
    batchWrite: {
        methodKind: "unary";
        input: typeof BatchWriteRequestSchema;
        output: typeof BatchWriteResponseSchema;
    };
    /**
     * Lists every version of a record or relationship, oldest first, with its span as it was written.
     *
     * NOT_FOUND for an unknown id.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.GetHistory
     */
    getHistory: {
        methodKind: "unary";
        input: typeof GetHistoryRequestSchema;
        output: typeof GetHistoryResponseSchema;
    };
    /**
     * Answers a query at one coordinate: by default, what is true now as far as is known now.
     *
     * At valid time V and transaction time T, the visible version of an id is the last one written among
     * those committed by T whose span contains V. If that one is a deletion, nothing is visible.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.Query
     */
    query: {
        methodKind: "unary";
        input: typeof QueryRequestSchema;
        output: typeof QueryResponseSchema;
    };
    /**
     * Query, for callers who mean to read the past: INVALID_ARGUMENT unless the query names a time.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.Snapshot
     */
    snapshot: {
        methodKind: "unary";
        input: typeof SnapshotRequestSchema;
        output: typeof SnapshotResponseSchema;
    };
    /**
     * Lists what was added, removed and modified between a query's answers at two coordinates.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.Compare
     */
    compare: {
        methodKind: "unary";
        input: typeof CompareRequestSchema;
        output: typeof CompareResponseSchema;
    };
    /**
     * Stores a file under a name, as that source's next version, and queues the job that ingests it. An
     * upload that is broken off leaves nothing behind.
     *
     * Audiences: app.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.AppLayerService.Ingest
     */
    ingest: {
        methodKind: "client_streaming";
        input: typeof IngestRequestSchema;
        output: typeof IngestResponseSchema;
    };
    /**
     * Reads a job.
     *
     * NOT_FOUND for an unknown id, or another tenant's.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.GetJob
     */
    getJob: {
        methodKind: "unary";
        input: typeof GetJobRequestSchema;
        output: typeof GetJobResponseSchema;
    };
    /**
     * Lists jobs, newest first.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.ListJobs
     */
    listJobs: {
        methodKind: "unary";
        input: typeof ListJobsRequestSchema;
        output: typeof ListJobsResponseSchema;
    };
    /**
     * Queues a failed or cancelled job again.
     *
     * FAILED_PRECONDITION in any other state, if a later version of its source has overtaken it, or if its
     * connector has a new chain.
     *
     * Audiences: app.
     * Retry: not safe; a repeat may take effect twice.
     *
     * @generated from rpc telha.v1.AppLayerService.RetryJob
     */
    retryJob: {
        methodKind: "unary";
        input: typeof RetryJobRequestSchema;
        output: typeof RetryJobResponseSchema;
    };
    /**
     * Stops a worker's job. Nothing that it has handed in becomes visible.
     *
     * FAILED_PRECONDITION if it has succeeded or failed, is being published, or is the server's own work.
     *
     * Audiences: app.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.AppLayerService.CancelJob
     */
    cancelJob: {
        methodKind: "unary";
        input: typeof CancelJobRequestSchema;
        output: typeof CancelJobResponseSchema;
    };
    /**
     * Lists sources and their versions.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.ListSources
     */
    listSources: {
        methodKind: "unary";
        input: typeof ListSourcesRequestSchema;
        output: typeof ListSourcesResponseSchema;
    };
    /**
     * Reads the text that a record's provenance points to.
     *
     * NOT_FOUND unless the version has been published. INVALID_ARGUMENT for a span past the text's end or
     * inside a character.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.GetSourceText
     */
    getSourceText: {
        methodKind: "unary";
        input: typeof GetSourceTextRequestSchema;
        output: typeof GetSourceTextResponseSchema;
    };
    /**
     * Streams the bytes that were uploaded.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.GetSourceContent
     */
    getSourceContent: {
        methodKind: "server_streaming";
        input: typeof GetSourceContentRequestSchema;
        output: typeof GetSourceContentResponseSchema;
    };
    /**
     * Withdraws all that a source said, in one commit, and cancels its waiting versions. Earlier
     * transaction times still show its records.
     *
     * Audiences: app.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.AppLayerService.DeleteSource
     */
    deleteSource: {
        methodKind: "unary";
        input: typeof DeleteSourceRequestSchema;
        output: typeof DeleteSourceResponseSchema;
    };
    /**
     * Starts a connector's chain of jobs for this tenant, unless it has one.
     *
     * Audiences: app.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.AppLayerService.RunConnector
     */
    runConnector: {
        methodKind: "unary";
        input: typeof RunConnectorRequestSchema;
        output: typeof RunConnectorResponseSchema;
    };
    /**
     * Lists the questions that sources have raised.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.ListClarifications
     */
    listClarifications: {
        methodKind: "unary";
        input: typeof ListClarificationsRequestSchema;
        output: typeof ListClarificationsResponseSchema;
    };
    /**
     * Streams every change to a question, in order, with no gap or repeat.
     *
     * Audiences: app.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.AppLayerService.WatchClarifications
     */
    watchClarifications: {
        methodKind: "server_streaming";
        input: typeof WatchClarificationsRequestSchema;
        output: typeof WatchClarificationsResponseSchema;
    };
    /**
     * Answers a question, which moves its records to the chosen spans in a new commit. The reply waits for
     * that while the deadline allows.
     *
     * The first answer wins: another option after it is FAILED_PRECONDITION, as is an answer to a withdrawn
     * question.
     *
     * Audiences: app.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.AppLayerService.RespondToClarification
     */
    respondToClarification: {
        methodKind: "unary";
        input: typeof RespondToClarificationRequestSchema;
        output: typeof RespondToClarificationResponseSchema;
    };
}>;
/**
 * Leases jobs to workers and takes their results. It accepts messages of up to 64 MiB.
 *
 * The token's audience alone decides what may be leased: `worker` takes every tenant's `ingest:` jobs,
 * `clarify` every tenant's `clarify:` jobs, and `connector` its own tenant's `sync:<worker id>` jobs. A call
 * about a job that is not leased to the caller is ABORTED and changes nothing.
 *
 * @generated from service telha.v1.WorkerService
 */
export declare const WorkerService: GenService<{
    /**
     * Sends jobs as they become ready, taking tenants in turn. Leases outlive the stream.
     *
     * Audiences: worker, clarify, connector.
     * Retry: not safe; a repeat may take effect twice.
     * buf:lint:ignore RPC_RESPONSE_STANDARD_NAME
     *
     * @generated from rpc telha.v1.WorkerService.PollJobs
     */
    pollJobs: {
        methodKind: "server_streaming";
        input: typeof PollJobsRequestSchema;
        output: typeof JobPayloadSchema;
    };
    /**
     * Hands in a result or a failure. A large result is a chain of submissions numbered by `seq` from 0,
     * all but the last `partial`. None of it is visible until the last, and then all of it is. Once
     * accepted, the last is published whatever becomes of the call; the reply waits for that while the
     * deadline allows.
     *
     * Sending the last accepted submission again, byte for byte, gets the same reply and writes nothing.
     * Other bytes under that `seq` are ABORTED and drop the chain; any other unexpected `seq` is ABORTED.
     * INVALID_ARGUMENT, which keeps the lease, for a faulty submission, or unless a `worker` sends a
     * submission for an `ingest:` job or a `connector` a sync result for a `sync:` job.
     *
     * Audiences: worker, clarify, connector.
     * Retry: safe; a repeat has no further effect.
     * buf:lint:ignore RPC_REQUEST_STANDARD_NAME
     * buf:lint:ignore RPC_RESPONSE_STANDARD_NAME
     *
     * @generated from rpc telha.v1.WorkerService.SubmitIngestionResult
     */
    submitIngestionResult: {
        methodKind: "unary";
        input: typeof IngestionResultSchema;
        output: typeof SubmitResponseSchema;
    };
    /**
     * Extends leases.
     *
     * Audiences: worker, clarify, connector.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.WorkerService.Heartbeat
     */
    heartbeat: {
        methodKind: "unary";
        input: typeof HeartbeatRequestSchema;
        output: typeof HeartbeatResponseSchema;
    };
    /**
     * Streams the source of a leased job.
     *
     * Audiences: worker.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.WorkerService.FetchContent
     */
    fetchContent: {
        methodKind: "server_streaming";
        input: typeof FetchContentRequestSchema;
        output: typeof FetchContentResponseSchema;
    };
    /**
     * Reports the answer to a leased question, or that there was none. When the ranking runs out the job
     * ends, and the question stays open for the application.
     *
     * Audiences: clarify.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.WorkerService.SubmitClarification
     */
    submitClarification: {
        methodKind: "unary";
        input: typeof SubmitClarificationRequestSchema;
        output: typeof SubmitClarificationResponseSchema;
    };
    /**
     * Ingest, for a connector that holds a lease. Its sources are apart from the application's and from
     * other connectors'.
     *
     * Audiences: connector.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.WorkerService.PushSource
     */
    pushSource: {
        methodKind: "client_streaming";
        input: typeof PushSourceRequestSchema;
        output: typeof PushSourceResponseSchema;
    };
    /**
     * DeleteSource, for a connector that holds a lease.
     *
     * Audiences: connector.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.WorkerService.RemoveSource
     */
    removeSource: {
        methodKind: "unary";
        input: typeof RemoveSourceRequestSchema;
        output: typeof RemoveSourceResponseSchema;
    };
}>;
/**
 * Describes and manages the shape of one tenant's data.
 *
 * An `app` token may use the calls that read. On the others it is PERMISSION_DENIED.
 *
 * @generated from service telha.v1.SchemaService
 */
export declare const SchemaService: GenService<{
    /**
     * Lists the labels and relationship types in use at a coordinate, with their counts and fields.
     *
     * Audiences: app, admin.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.SchemaService.DescribeLabels
     */
    describeLabels: {
        methodKind: "unary";
        input: typeof DescribeLabelsRequestSchema;
        output: typeof DescribeLabelsResponseSchema;
    };
    /**
     * Declares an index and starts building it in the background. An index covers all history, and changes
     * how fast a query is, never its answer.
     *
     * ALREADY_EXISTS if the label has a different index of that name.
     *
     * Audiences: admin.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.SchemaService.CreateIndex
     */
    createIndex: {
        methodKind: "unary";
        input: typeof CreateIndexRequestSchema;
        output: typeof CreateIndexResponseSchema;
    };
    /**
     * Removes an index. No record is touched.
     *
     * NOT_FOUND if there is none of that name, which is also what a repeat gets.
     *
     * Audiences: admin.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.SchemaService.DropIndex
     */
    dropIndex: {
        methodKind: "unary";
        input: typeof DropIndexRequestSchema;
        output: typeof DropIndexResponseSchema;
    };
    /**
     * Lists indexes, and how far each has been built.
     *
     * Audiences: app, admin.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.SchemaService.ListIndexes
     */
    listIndexes: {
        methodKind: "unary";
        input: typeof ListIndexesRequestSchema;
        output: typeof ListIndexesResponseSchema;
    };
    /**
     * Reads a job, such as one that a call of this service returned.
     *
     * Audiences: app, admin.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.SchemaService.GetSchemaJob
     */
    getSchemaJob: {
        methodKind: "unary";
        input: typeof GetSchemaJobRequestSchema;
        output: typeof GetSchemaJobResponseSchema;
    };
    /**
     * Counts failed jobs and the rows that were set aside.
     *
     * Audiences: app, admin.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.SchemaService.CountDeadLetters
     */
    countDeadLetters: {
        methodKind: "unary";
        input: typeof CountDeadLettersRequestSchema;
        output: typeof CountDeadLettersResponseSchema;
    };
    /**
     * Streams them, each with its reason.
     *
     * Audiences: app, admin.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.SchemaService.StreamDeadLetters
     */
    streamDeadLetters: {
        methodKind: "server_streaming";
        input: typeof StreamDeadLettersRequestSchema;
        output: typeof StreamDeadLettersResponseSchema;
    };
    /**
     * Forgets them. A failed job can then no longer be retried.
     *
     * Audiences: admin.
     * Retry: safe; a repeat has no further effect.
     *
     * @generated from rpc telha.v1.SchemaService.ClearDeadLetters
     */
    clearDeadLetters: {
        methodKind: "unary";
        input: typeof ClearDeadLettersRequestSchema;
        output: typeof ClearDeadLettersResponseSchema;
    };
}>;
/**
 * Tells a client what it is talking to.
 *
 * @generated from service telha.v1.InfoService
 */
export declare const InfoService: GenService<{
    /**
     * Gives the server's versions. Call it first: if `protocol_major` is not yours, stop, and tell the user
     * which side to update.
     *
     * Audiences: app, mcp, admin, worker, clarify, connector, operator.
     * Retry: always safe; the call changes nothing.
     * buf:lint:ignore RPC_RESPONSE_STANDARD_NAME
     *
     * @generated from rpc telha.v1.InfoService.GetServerInfo
     */
    getServerInfo: {
        methodKind: "unary";
        input: typeof GetServerInfoRequestSchema;
        output: typeof ServerInfoSchema;
    };
    /**
     * Lists what this server can do.
     *
     * Audiences: app, mcp, admin, worker, clarify, connector, operator.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.InfoService.GetCapabilities
     */
    getCapabilities: {
        methodKind: "unary";
        input: typeof GetCapabilitiesRequestSchema;
        output: typeof GetCapabilitiesResponseSchema;
    };
    /**
     * Says how to present a token.
     *
     * Needs no token and no deadline.
     * Retry: always safe; the call changes nothing.
     *
     * @generated from rpc telha.v1.InfoService.GetAuthScheme
     */
    getAuthScheme: {
        methodKind: "unary";
        input: typeof GetAuthSchemeRequestSchema;
        output: typeof GetAuthSchemeResponseSchema;
    };
}>;
