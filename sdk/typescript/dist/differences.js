// A comparison's page. It arrives as JSON, so its records are in their JSON form and not the wire's.
import { decodeJson, restoreBytes } from "./json.js";
import { Instant } from "./time.js";
export function differencePage(reply) {
    const { added, removed, modified, nextCursor } = decodeJson(reply.deltaJson);
    return {
        rows: [
            ...added.map((form) => ({ kind: "added", id: form.id, after: versionOf(form) })),
            ...removed.map((form) => ({ kind: "removed", id: form.id, before: versionOf(form) })),
            ...modified.map(({ before, after, validTime, ...rest }) => ({
                kind: "modified",
                ...rest,
                before: versionOf(before),
                after: versionOf(after),
                ...(validTime && { validTime: spanOf(validTime) }),
            })),
        ],
        nextCursor: nextCursor ?? undefined,
    };
}
function versionOf({ bytesProperties = [], sourceTime, provenance = [], ...form }) {
    return {
        ...form,
        properties: restoreBytes(form.properties, bytesProperties),
        validTime: spanOf(form.validTime),
        txTime: Instant.from(form.txTime),
        lastTxTime: Instant.from(form.lastTxTime),
        ...(sourceTime && { sourceTime: Instant.from(sourceTime) }),
        deleted: false,
        provenance: provenance.map(({ sourceId, sourceVersion, start, end, locator }) => {
            return {
                sourceId,
                sourceVersion: BigInt(sourceVersion),
                start: BigInt(start),
                end: BigInt(end),
                locator: locator ?? {},
            };
        }),
    };
}
function spanOf({ start, end }) {
    return { start: Instant.from(start), ...(end && { end: Instant.from(end) }) };
}
