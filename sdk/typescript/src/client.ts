// The client: wrappers for everyday calls, and `stub` for all the others.

import type { DescService } from "@bufbuild/protobuf";
import { type Found, queryJson, type QueryPage, queryPage } from "./answers.js";
import { type Changes, watch, type WatchOptions } from "./changes.js";
import { type Difference, differencePage } from "./differences.js";
import { invalid } from "./errors.js";
import { AppLayerService, type QueryResponse } from "./gen/telha/v1/telha_pb.js";
import { ingest, type Ingested, type Source } from "./ingestion.js";
import { type CallOptions, Interceptor, type Policy, type Stub } from "./interceptor.js";
import type { JsonObject, Properties } from "./json.js";
import type { AggregateQuery, AnyQuery, Comparison, Pinned, Query, RelationshipQuery } from "./query.js";
import { log, type LogEntry, type LogOptions } from "./log.js";
import { type Attribution, commitFields, present, Records, type WriteOptions } from "./records.js";
import { Results } from "./results.js";
import { revert, type Revert, type Reverted } from "./reverts.js";
import { Instant } from "./time.js";
import { type Identity, type Key, renewingToken, type TokenSource } from "./token.js";
import type { Transport } from "./transport.js";
import {
  type PatchStop,
  recordOf,
  type RecordVersion,
  relationshipOf,
  type RelationshipVersion,
  stopOf,
} from "./versions.js";
import { type Batch, batchInput, refuseUnknown } from "./writes.js";

export interface Options extends Identity, Policy {
  /** Signs the client's tokens. Without it or `token`, the transport looks for one. */
  key?: Key;
  /** In place of a key and an identity: an access key, a token signed elsewhere, or a function that gives one. */
  token?: string | TokenSource;
}

export interface Written {
  recordIds: string[];
  relationshipIds: string[];
  /** Reading at it shows the batch. */
  txTime: Instant;
  /** Present if a later change stopped a part of one of its patches. */
  stops?: PatchStop[];
  /** Present with `returnWritten`. Each is as the whole commit left it. The lists stop short at about 2 MiB. */
  written?: {
    records: RecordVersion[];
    updates: RecordVersion[];
    relationships: RelationshipVersion[];
    truncated: boolean;
  };
}

export type Answer<Row> = Results<Row, QueryPage<Row>>;

/** What a query's rows are follows from its keys. */
interface Ask<Extra> {
  <P extends object = Properties>(
    query: NoInfer<AggregateQuery<P>> & Extra,
    options?: CallOptions,
  ): Answer<JsonObject>;
  <P extends object = Properties>(
    query: NoInfer<RelationshipQuery<P>> & Extra,
    options?: CallOptions,
  ): Answer<RelationshipVersion<P>>;
  <P extends object = Properties>(query: NoInfer<Query<P>> & Extra, options?: CallOptions): Answer<Found<P>>;
}

export class Telha {
  readonly records: Records;
  readonly #transport: Transport;
  readonly #options: Options;
  readonly #interceptor: Interceptor;
  readonly #app: Stub<typeof AppLayerService>;

  constructor(transport: Transport, options: Options = {}) {
    const { timeoutMs, attempts, ...credentials } = options;
    this.#transport = transport;
    this.#options = options;
    this.#interceptor = new Interceptor(transport, tokenSource(transport, credentials), {
      timeoutMs,
      attempts,
    });
    this.#app = this.stub(AppLayerService);
    this.records = new Records(this.#app);
  }

  /** A client on the same connection with other options, such as another tenant or audience. */
  with(options: Options): Telha {
    return new Telha(this.#transport, { ...this.#options, ...options });
  }

  /** Any service of the contract, with this client's tokens, deadlines, retries and errors. */
  stub<Service extends DescService>(service: Service): Stub<Service> {
    return this.#interceptor.stub(service);
  }

  /** Applies up to 10,000 writes as one commit. If one is refused, none is made. */
  async batch(batch: Batch, options: WriteOptions = {}): Promise<Written> {
    const request = { ...batchInput(batch), ...commitFields(options) };
    const { recordIds, relationshipIds, txTime, stops, written } = await this.#app.batchWrite(
      request,
      options,
    );
    const reply: Written = { recordIds, relationshipIds, txTime: new Instant(txTime) };
    if (stops.length > 0) reply.stops = stops.map(stopOf);
    if (written) {
      const [records, updates] = [written.records.map(recordOf), written.updates.map(recordOf)];
      reply.written = {
        records,
        updates,
        relationships: written.relationships.map(relationshipOf),
        truncated: written.truncated,
      };
    }
    return reply;
  }

  /**
   * Undoes one commit, or all since a time, as a new commit, and waits for that however large it is. Without
   * `confirm` it only says what would change.
   */
  revert(what: Revert, options: WriteOptions = {}): Promise<Reverted> {
    return revert(this.#app, what, options);
  }

  /** Every match, or as many as `limit`. The options apply to each page's call. */
  readonly query = asking<unknown>((request, options) => this.#app.query(request, options));

  /** `query`, for code that means to read the past: it is refused unless it names a time. */
  readonly snapshot = asking<Pinned>(async (request, options) => {
    return present((await this.#app.snapshot(request, options)).result);
  });

  /** What was added, removed and modified between two coordinates. */
  compare<P extends object = Properties>(
    comparison: NoInfer<Comparison<P>> & { of: "relationships" },
    options?: CallOptions,
  ): Results<Difference<RelationshipVersion<P>>>;
  compare<P extends object = Properties>(
    comparison: NoInfer<Comparison<P>> & { of?: "records" },
    options?: CallOptions,
  ): Results<Difference<RecordVersion<P>>>;
  compare(comparison: Comparison, options?: CallOptions): Results<Difference<object>> {
    return new Results(async (cursor) => {
      return differencePage(await this.#app.compare({ compareJson: queryJson(comparison, cursor) }, options));
    }, comparison);
  }

  /**
   * Every commit in order, from the first on unless told otherwise, until you leave the loop or abort. Once
   * begun, it rides out restarts, broken connections and expired tokens, with no gap or repeat. Not over REST.
   */
  watch(options: WatchOptions = {}): AsyncGenerator<Changes, void> {
    return watch(this.#app, options);
  }

  /** Commits, newest first, each with who made it and why. */
  log(options: LogOptions = {}): Results<LogEntry> {
    return log(this.#app, options);
  }

  /** Stores a file as its source's next version, and queues the job that turns it into records. */
  ingest(source: Source, options: CallOptions & Attribution = {}): Promise<Ingested> {
    return ingest(this.#app, source, options);
  }

  /** The description of the server's REST calls. Only REST has it. */
  openApi(options: CallOptions = {}): Promise<JsonObject> {
    return this.#interceptor.openApi(options);
  }

  /** Closes the connection, also for the clients made by `with`. */
  close(): void {
    this.#transport.close();
  }
}

function asking<Extra>(
  call: (request: { queryJson: Uint8Array }, options?: CallOptions) => Promise<QueryResponse>,
): Ask<Extra> {
  const ask = (query: AnyQuery, options?: CallOptions): Answer<object> =>
    new Results(
      async (cursor) => queryPage(query, await call({ queryJson: queryJson(query, cursor) }, options)),
      query,
    );
  return ask as Ask<Extra>;
}

function tokenSource(
  transport: Transport,
  { key, token, ...identity }: Omit<Options, keyof Policy>,
): TokenSource {
  const { audience, tenant, organization, workerId, subject, ...unknown } = identity;
  refuseUnknown(unknown);
  if (token === undefined) return renewingToken(key ?? (() => transport.findKey()), identity);
  // Otherwise `with({tenant})` would go on reading the token's tenant.
  if ((key ?? audience ?? tenant ?? organization ?? workerId ?? subject) !== undefined) {
    throw invalid(
      "a token already says who is calling, so give it without a key, audience, tenant, worker or subject",
    );
  }
  return typeof token === "string" ? () => token.trim() : token;
}
