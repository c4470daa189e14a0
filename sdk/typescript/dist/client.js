// The client: wrappers for everyday calls, and `stub` for all the others.
import { queryJson, queryPage } from "./answers.js";
import { differencePage } from "./differences.js";
import { invalid } from "./errors.js";
import { AppLayerService } from "./gen/telha/v1/telha_pb.js";
import { ingest } from "./ingestion.js";
import { Interceptor } from "./interceptor.js";
import { present, Records } from "./records.js";
import { Results } from "./results.js";
import { Instant } from "./time.js";
import { renewingToken } from "./token.js";
import { batchInput, refuseUnknown } from "./writes.js";
export class Telha {
    records;
    #transport;
    #options;
    #interceptor;
    #app;
    constructor(transport, options = {}) {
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
    with(options) {
        return new Telha(this.#transport, { ...this.#options, ...options });
    }
    /** Any service of the contract, with this client's tokens, deadlines, retries and errors. */
    stub(service) {
        return this.#interceptor.stub(service);
    }
    /** Applies up to 10,000 writes as one commit. If one is refused, none is made. */
    async batch(batch, options = {}) {
        const request = { ...batchInput(batch), idempotencyKey: options.idempotencyKey };
        const { recordIds, relationshipIds, txTime } = await this.#app.batchWrite(request, options);
        return { recordIds, relationshipIds, txTime: new Instant(txTime) };
    }
    /** Every match, or as many as `limit`. The options apply to each page's call. */
    query = asking((request, options) => this.#app.query(request, options));
    /** `query`, for code that means to read the past: it is refused unless it names a time. */
    snapshot = asking(async (request, options) => {
        return present((await this.#app.snapshot(request, options)).result);
    });
    compare(comparison, options) {
        return new Results(async (cursor) => {
            return differencePage(await this.#app.compare({ compareJson: queryJson(comparison, cursor) }, options));
        }, comparison);
    }
    /** Stores a file as its source's next version, and queues the job that turns it into records. */
    ingest(source, options = {}) {
        return ingest(this.#app, source, options);
    }
    /** The description of the server's REST calls. Only REST has it. */
    openApi(options = {}) {
        return this.#interceptor.openApi(options);
    }
    /** Closes the connection, also for the clients made by `with`. */
    close() {
        this.#transport.close();
    }
}
function asking(call) {
    const ask = (query, options) => new Results(async (cursor) => queryPage(query, await call({ queryJson: queryJson(query, cursor) }, options)), query);
    return ask;
}
function tokenSource(transport, { key, token, ...identity }) {
    const { audience, tenant, organization, workerId, ...unknown } = identity;
    refuseUnknown(unknown);
    if (token === undefined)
        return renewingToken(key ?? (() => transport.findKey()), identity);
    // Otherwise `with({tenant})` would go on reading the token's tenant.
    if ((key ?? audience ?? tenant ?? organization ?? workerId) !== undefined) {
        throw invalid("a token already says who is calling, so give it without a key, audience, tenant or worker");
    }
    return typeof token === "string" ? () => token.trim() : token;
}
