import { type DescMessage, type DescService, type MessageInitShape, type MessageShape } from "@bufbuild/protobuf";
import type { JsonObject } from "./json.js";
import type { TokenSource } from "./token.js";
import type { Transport } from "./transport.js";
export interface CallOptions {
    /** For the call and all its retries. A stream or an upload has none unless it is given here. */
    timeoutMs?: number;
    signal?: AbortSignal;
    /** Shown in the server's log, and in errors. */
    requestId?: string;
}
export interface Policy {
    /** For a call that gives none. 30 s unless given. */
    timeoutMs?: number;
    /** How often a call that is safe to repeat is made while the server is unavailable. 7 unless given. */
    attempts?: number;
}
/** The messages of an upload. A function can give them again, which lets the upload be retried. */
export type Upload<T> = Iterable<T> | AsyncIterable<T> | (() => Iterable<T> | AsyncIterable<T>);
/** A service's methods, as the contract declares them. */
export type Stub<Service extends DescService> = {
    [Name in keyof Service["method"]]: Service["method"][Name] extends {
        methodKind: infer Kind;
        input: infer I extends DescMessage;
        output: infer O extends DescMessage;
    } ? Kind extends "server_streaming" ? (request: MessageInitShape<I>, options?: CallOptions) => AsyncGenerator<MessageShape<O>, void> : Kind extends "client_streaming" ? (requests: Upload<MessageInitShape<I>>, options?: CallOptions) => Promise<MessageShape<O>> : (request: MessageInitShape<I>, options?: CallOptions) => Promise<MessageShape<O>> : never;
};
export declare class Interceptor {
    private readonly transport;
    private readonly token;
    private readonly policy;
    constructor(transport: Transport, token: TokenSource, policy: Policy);
    stub<Service extends DescService>(service: Service): Stub<Service>;
    openApi(options: CallOptions): Promise<JsonObject>;
    private unaryDeadline;
    private caller;
    private unary;
    /** Retried only until the first message, since after it a repeat would start from the beginning. */
    private download;
    private upload;
    private retry;
}
/** The server is away or busy, and the same call may succeed soon. */
export declare function isPassing(error: unknown): boolean;
/** Doubles with each failure. The random part keeps clients from all coming back at once. */
export declare function backoffMs(failures: number): number;
export declare function deadlineAfter(timeoutMs: number | undefined): number;
export declare function pause(pauseMs: number, signal: AbortSignal | undefined): Promise<void>;
