// What writes take, and how each becomes the contract's message.
import { invalid } from "./errors.js";
import { encodeProperties } from "./json.js";
import { Instant, toWire } from "./time.js";
export function recordInput(record) {
    const { id, labels, properties, upsert, relationships, validTime, sourceTime, ...unknown } = record;
    refuseUnknown(unknown);
    const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
    return {
        id,
        labels: listOf(labels),
        propertiesJson: encodeProperties(properties),
        upsert,
        validTime: interval(validTime),
        sourceRecordTime,
        sourceRecordTimeBeforeEpoch,
        relationships: relationships?.map(({ type, targetId, properties, validTime, ...unknown }) => {
            refuseUnknown(unknown);
            return { type, targetId, propertiesJson: encodeProperties(properties), validTime: interval(validTime) };
        }),
    };
}
export function relationshipInput(relationship) {
    const { id, type, fromId, toId, properties, upsert, validTime, sourceTime, ...unknown } = relationship;
    refuseUnknown(unknown);
    const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
    return {
        id,
        type,
        fromId,
        toId,
        propertiesJson: encodeProperties(properties),
        upsert,
        validTime: interval(validTime),
        sourceRecordTime,
        sourceRecordTimeBeforeEpoch,
    };
}
export function updateInput(update) {
    const { id, labels, properties, patch, revive, expectedTxTime, validTime, sourceTime, ...unknown } = update;
    refuseUnknown(unknown);
    // On the wire it would stand for {}, and a replacement would empty the record.
    if (Object(properties) !== properties)
        throw invalid("an update needs an object of properties");
    const [sourceRecordTime, sourceRecordTimeBeforeEpoch] = toWire(sourceTime);
    return {
        id,
        labels: listOf(labels ?? []),
        propertiesJson: encodeProperties(properties),
        patch,
        revive,
        expectedTxTime: txMicros(expectedTxTime),
        validTime: interval(validTime),
        sourceRecordTime,
        sourceRecordTimeBeforeEpoch,
    };
}
export function deleteInput({ id, validTime, expectedTxTime, ...unknown }) {
    refuseUnknown(unknown);
    return { id, validTime: interval(validTime), expectedTxTime: txMicros(expectedTxTime) };
}
export function batchInput({ records, updates, relationships, deletes, ...unknown }) {
    refuseUnknown(unknown);
    return {
        records: records?.map(recordInput),
        updates: updates?.map(updateInput),
        relationships: relationships?.map(relationshipInput),
        deletes: deletes?.map(deleteInput),
    };
}
export function interval(span) {
    if (span === undefined)
        return undefined;
    // A Date has no keys either, and would pass for a span from the commit on.
    if (Object.prototype.toString.call(span) !== "[object Object]")
        throw invalid("validTime is {start, end}");
    const { start: from, end: to, ...unknown } = span;
    const [start, startBeforeEpoch] = toWire(from);
    refuseUnknown(unknown);
    const [end, endBeforeEpoch] = toWire(to);
    return { start, startBeforeEpoch, startAtCommit: start === undefined, end, endBeforeEpoch };
}
function txMicros(time) {
    return time === undefined ? undefined : Instant.from(time).micros;
}
/** Text is iterable too, and would become a label for each letter. */
function listOf(labels) {
    if (!Array.isArray(labels))
        throw invalid('labels must be a list, as in ["Person"]');
    return labels;
}
/** JavaScript has no compiler to catch `validtime`, and the write would cover another span. */
export function refuseUnknown(rest) {
    for (const key in rest)
        throw invalid(`unknown key ${JSON.stringify(key)}`);
}
