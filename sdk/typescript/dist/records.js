// `telha.records`: one record at a time.
import { TelhaError } from "./errors.js";
import { encodeQuery } from "./json.js";
import { pageRows, Results } from "./results.js";
import { Instant } from "./time.js";
import { recordOf, relationshipOf } from "./versions.js";
import * as writes from "./writes.js";
export class Records {
    app;
    constructor(app) {
        this.app = app;
    }
    /** Fails with `already_exists` if the id has any version, unless the record sets `upsert`. */
    async create(record, options = {}) {
        const request = { records: [writes.recordInput(record)], idempotencyKey: options.idempotencyKey };
        const { ids, txTime, relationshipIds } = await this.app.createRecords(request, options);
        return { id: present(ids[0]), txTime: new Instant(txTime), relationshipIds };
    }
    /** The everyday edit: changes these properties from now on, or over `validTime`, and leaves the rest. */
    patch(id, properties, options = {}) {
        return this.change(id, properties, true, options);
    }
    /** Replaces all properties over `validTime`. Without one it corrects the version that is visible now. */
    update(id, properties, options = {}) {
        return this.change(id, properties, false, options);
    }
    /** Ends a record and its relationships, or one relationship. Its past stays readable. */
    async delete(id, options = {}) {
        const [deletion, { idempotencyKey }] = split(options);
        const request = { ...writes.deleteInput({ ...deletion, id }), idempotencyKey };
        return { txTime: new Instant((await this.app.deleteRecord(request, options)).txTime) };
    }
    /** The version that is visible now, or at the times given. Undefined if there is none. */
    async get(id, options = {}) {
        const [coordinate] = split(options);
        const reply = await this.app.query({ queryJson: encodeQuery({ ...coordinate, ids: [id] }) }, options);
        return reply.records[0] && recordOf(reply.records[0]);
    }
    /** Every version of a record or a relationship, oldest first, deletions included. */
    history(id, options = {}) {
        return new Results(async (cursor) => {
            const reply = await this.app.getHistory({ id, limit: pageRows(options.limit), cursor }, options);
            const rows = [...reply.versions.map(recordOf), ...reply.relationshipVersions.map(relationshipOf)];
            return { rows: rows, nextCursor: reply.nextCursor };
        }, options);
    }
    async change(id, properties, patch, options) {
        const [change, { idempotencyKey }] = split(options);
        const request = { ...writes.updateInput({ ...change, id, properties, patch }), idempotencyKey };
        return recordOf(present((await this.app.updateRecord(request, options)).record));
    }
}
/** Parts what the server is told from how the call is made. */
function split({ idempotencyKey, timeoutMs, signal, requestId, ...rest }) {
    return [rest, { idempotencyKey, timeoutMs, signal, requestId }];
}
/** For a field that the contract leaves optional and the server always fills. */
export function present(value) {
    if (value === undefined)
        throw new TelhaError("internal", "the server's reply is incomplete");
    return value;
}
