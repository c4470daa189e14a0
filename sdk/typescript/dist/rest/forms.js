// The contract's messages as REST spells them, worked out from their descriptors: a `_json` field is inlined
// under the rest of its name, a time is RFC 3339 with its `_before_epoch` twin folded in, and an enum is a
// lower-case word.
import { create, isFieldSet, ScalarType, } from "@bufbuild/protobuf";
import { IntervalSchema } from "../gen/telha/v1/telha_pb.js";
import { encodeJson, Verbatim } from "../json.js";
import { fromWire, toWire } from "../time.js";
import { spanOf } from "../versions.js";
import { interval } from "../writes.js";
export function formOf(schema, message) {
    const fields = message;
    const form = {};
    for (const field of schema.fields) {
        const value = fields[field.localName];
        if (isTime(field)) {
            const before = fields[`${field.localName}BeforeEpoch`] ?? 0n;
            form[keyOf(field)] = fromWire(value, before);
        }
        else if (isFieldSet(message, field) && !field.name.endsWith("_before_epoch")) {
            form[keyOf(field)] = Array.isArray(value)
                ? value.map((item) => spell(field, item))
                : spell(field, value);
        }
    }
    return form;
}
function spell(field, value) {
    if (field.message === IntervalSchema) {
        const { start, end } = spanOf(value);
        return value.startAtCommit ? { end } : { start, end };
    }
    if (field.message)
        return formOf(field.message, value);
    if (field.enum)
        return field.enum.value[value]?.localName.toLowerCase() ?? value;
    return field.name.endsWith("_json") ? new Verbatim(value) : value;
}
/** A key that this version of the contract does not have is passed over. */
export function messageOf(schema, form) {
    const fields = {};
    for (const field of schema.fields) {
        const value = form[keyOf(field)] ?? undefined;
        if (value === undefined)
            continue;
        if (isTime(field)) {
            [fields[field.localName], fields[`${field.localName}BeforeEpoch`]] = toWire(value);
        }
        else {
            const isList = field.fieldKind === "list";
            fields[field.localName] = isList
                ? value.map((item) => read(field, item))
                : read(field, value);
        }
    }
    return create(schema, fields);
}
function read(field, value) {
    if (field.message === IntervalSchema) {
        const { start, end } = value;
        return interval({ start, end: end ?? undefined });
    }
    if (field.message)
        return messageOf(field.message, value);
    if (field.enum)
        return field.enum.values.find(({ localName }) => localName.toLowerCase() === value)?.number;
    if (field.name.endsWith("_json"))
        return encodeJson(value);
    return field.scalar === ScalarType.UINT64 ? BigInt(value) : value;
}
function isTime(field) {
    return field.scalar === ScalarType.UINT64 && field.name.endsWith("_time");
}
function keyOf({ localName }) {
    return localName === "sourceRecordTime" ? "sourceTime" : localName.replace(/Json$/, "");
}
