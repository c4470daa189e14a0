// What reads return: the wire's versions, with their JSON parsed and their times as Instants.
import { decodeJson, restoreBytes } from "./json.js";
import { fromWire, Instant } from "./time.js";
export function recordOf(wire) {
    return withVersion({ id: wire.id, labels: wire.labels }, wire);
}
export function relationshipOf(wire) {
    return withVersion({ id: wire.id, type: wire.type, fromId: wire.fromId, toId: wire.toId }, wire);
}
/** Fills in `head` itself, which costs far less than copying it, on every row of every page. */
function withVersion(head, wire) {
    const version = head;
    version.properties = restoreBytes(decodeJson(wire.propertiesJson), wire.bytesProperties);
    version.validTime = spanOf(wire.validTime);
    version.txTime = new Instant(wire.txTime);
    version.lastTxTime = new Instant(wire.lastTxTime);
    const sourceTime = fromWire(wire.sourceRecordTime, wire.sourceRecordTimeBeforeEpoch);
    if (sourceTime)
        version.sourceTime = sourceTime;
    version.deleted = wire.deleted;
    version.provenance = wire.provenance.map(provenanceOf);
    return version;
}
export function spanOf(wire) {
    const start = fromWire(wire?.start, wire?.startBeforeEpoch ?? 0n) ?? new Instant(0n);
    const end = fromWire(wire?.end, wire?.endBeforeEpoch ?? 0n);
    return end ? { start, end } : { start };
}
function provenanceOf({ sourceId, sourceVersion, start, end, locatorJson }) {
    return { sourceId, sourceVersion, start, end, locator: decodeJson(locatorJson) };
}
