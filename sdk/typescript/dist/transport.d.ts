import type { DescMethod, Message } from "@bufbuild/protobuf";
import { type Quota } from "./errors.js";
import type { JsonObject } from "./json.js";
import type { Key } from "./token.js";
export interface Attempt {
    token: string;
    /** In milliseconds since 1970. Infinity for none. */
    deadlineMs: number;
    signal?: AbortSignal;
    requestId?: string;
}
/** Its methods fail with a TelhaError. */
export interface Transport {
    unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message>;
    /** Stopping the iteration ends the call. */
    download(method: DescMethod, request: Message, attempt: Attempt): AsyncIterable<Message>;
    /** If `requests` throws, so does this, and the server sees an upload that was broken off. */
    upload(method: DescMethod, requests: AsyncIterable<Message>, attempt: Attempt): Promise<Message>;
    openApi(attempt: Attempt): Promise<JsonObject>;
    /** The key for a client that was given neither a key nor a token. */
    findKey(): Promise<Key>;
    close(): void;
}
/** A signal for an attempt's deadline and its caller's signal together. Its reason is the error to throw. */
export declare class Ending {
    #private;
    readonly signal: AbortSignal;
    constructor({ deadlineMs, signal }: Attempt);
    /** Call it when the attempt is over. */
    end(): void;
}
export declare const HEADERS: {
    token: string;
    requestId: string;
    reason: string;
    pointer: string;
    guidance: string;
};
export declare function quotaOf(header: (name: string) => string | undefined): Quota | undefined;
/** Reads `https://host:port`, or `http://` on loopback, where a token stays on this machine. */
export declare function parseUrl(address: string, guidance: string): URL;
