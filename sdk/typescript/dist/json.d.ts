/** An integer beyond `Number.MAX_SAFE_INTEGER` is a bigint. */
export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export interface JsonObject {
    [key: string]: Json;
}
/** What a record holds. Only a top-level value can be bytes. */
export type Properties = Record<string, Json | Uint8Array>;
/** JSON text that is written as it is. It is parsed first, so that it cannot reach outside its place. */
export declare class Verbatim {
    readonly bytes: Uint8Array;
    constructor(bytes: Uint8Array);
    toString(): string;
}
export declare function encodeJson(value: unknown): Uint8Array;
export declare function encodeProperties(properties: object | undefined): Uint8Array;
export declare function encodeQuery(query: object): Uint8Array;
/** Reads a field named `*Json`. An empty one stands for `{}`. */
export declare function decodeJson(bytes: Uint8Array): Json;
/** Turns the named properties from base64 into bytes, in place. */
export declare function restoreBytes(properties: Properties, names: readonly string[]): Properties;
