import type { DescService } from "@bufbuild/protobuf";
import { type Found, type QueryPage } from "./answers.js";
import { type Difference } from "./differences.js";
import { type Ingested, type Source } from "./ingestion.js";
import { type CallOptions, type Policy, type Stub } from "./interceptor.js";
import type { JsonObject, Properties } from "./json.js";
import type { AggregateQuery, Comparison, Pinned, Query, RelationshipQuery } from "./query.js";
import { Records, type WriteOptions } from "./records.js";
import { Results } from "./results.js";
import { Instant } from "./time.js";
import { type Identity, type Key, type TokenSource } from "./token.js";
import type { Transport } from "./transport.js";
import type { RecordVersion, RelationshipVersion } from "./versions.js";
import { type Batch } from "./writes.js";
export interface Options extends Identity, Policy {
    /** Signs the client's tokens. Without it or `token`, the transport looks for one. */
    key?: Key;
    /** In place of a key and an identity: a token signed elsewhere, or a function asked before each call. */
    token?: string | TokenSource;
}
export interface Written {
    recordIds: string[];
    relationshipIds: string[];
    /** Reading at it shows the batch. */
    txTime: Instant;
}
export type Answer<Row> = Results<Row, QueryPage<Row>>;
/** What a query's rows are follows from its keys. */
interface Ask<Extra> {
    <P extends object = Properties>(query: NoInfer<AggregateQuery<P>> & Extra, options?: CallOptions): Answer<JsonObject>;
    <P extends object = Properties>(query: NoInfer<RelationshipQuery<P>> & Extra, options?: CallOptions): Answer<RelationshipVersion<P>>;
    <P extends object = Properties>(query: NoInfer<Query<P>> & Extra, options?: CallOptions): Answer<Found<P>>;
}
export declare class Telha {
    #private;
    readonly records: Records;
    constructor(transport: Transport, options?: Options);
    /** A client on the same connection with other options, such as another tenant or audience. */
    with(options: Options): Telha;
    /** Any service of the contract, with this client's tokens, deadlines, retries and errors. */
    stub<Service extends DescService>(service: Service): Stub<Service>;
    /** Applies up to 10,000 writes as one commit. If one is refused, none is made. */
    batch(batch: Batch, options?: WriteOptions): Promise<Written>;
    /** Every match, or as many as `limit`. The options apply to each page's call. */
    readonly query: Ask<unknown>;
    /** `query`, for code that means to read the past: it is refused unless it names a time. */
    readonly snapshot: Ask<Pinned>;
    /** What was added, removed and modified between two coordinates. */
    compare<P extends object = Properties>(comparison: NoInfer<Comparison<P>> & {
        of: "relationships";
    }, options?: CallOptions): Results<Difference<RelationshipVersion<P>>>;
    compare<P extends object = Properties>(comparison: NoInfer<Comparison<P>> & {
        of?: "records";
    }, options?: CallOptions): Results<Difference<RecordVersion<P>>>;
    /** Stores a file as its source's next version, and queues the job that turns it into records. */
    ingest(source: Source, options?: CallOptions): Promise<Ingested>;
    /** The description of the server's REST calls. Only REST has it. */
    openApi(options?: CallOptions): Promise<JsonObject>;
    /** Closes the connection, also for the clients made by `with`. */
    close(): void;
}
export {};
