// A query's page, with what its walks reached put on the records that they began at.
import { decodeJson, encodeQuery } from "./json.js";
import { pageRows } from "./results.js";
import { Instant } from "./time.js";
import { recordOf, relationshipOf } from "./versions.js";
export function queryJson(query, cursor) {
    // In a ranking `limit` is how many of the best are wanted, which is part of the question.
    const isRanking = "vector" in query || "text" in query;
    return encodeQuery({ ...query, limit: isRanking ? query.limit : pageRows(query.limit), cursor });
}
export function queryPage(query, reply) {
    const { scanned = 0n, elapsedMicros = 0n, partial = false, plan = "" } = reply.stats ?? {};
    return {
        rows: rowsOf(query, reply),
        nextCursor: reply.nextCursor,
        stats: { scanned: Number(scanned), elapsedMicros: Number(elapsedMicros), partial, plan },
        // Few callers want it, and reading its times would cost every one of them.
        get coordinate() {
            const times = Object.entries(decodeJson(reply.coordinateJson));
            return Object.fromEntries(times.flatMap(([key, time]) => (typeof time === "string" ? [[key, Instant.from(time)]] : [])));
        },
    };
}
function rowsOf(query, reply) {
    if (reply.aggregatesJson.length > 0)
        return decodeJson(reply.aggregatesJson);
    if (query.of === "relationships")
        return reply.relationships.map(relationshipOf);
    const records = reply.records.map(recordOf);
    if (reply.primaryScores.length > 0) {
        records.forEach((record, index) => (record.score = reply.primaryScores[index]));
    }
    if ("expand" in query && query.expand) {
        const groups = new Map(reply.related.map((group) => [`${group.recordId} ${group.expandIndex}`, group]));
        for (const record of records) {
            record.related = query.expand.map((_, index) => relatedOf(groups.get(`${record.id} ${index}`)));
        }
    }
    return records;
}
function relatedOf(group) {
    const { records = [], hops = [], relationships = [], truncated = false } = group ?? {};
    return {
        records: records.map((record, index) => Object.assign(recordOf(record), { hops: hops[index] ?? 0 })),
        relationships: relationships.map(relationshipOf),
        truncated,
    };
}
