import type { DescMethod, Message } from "@bufbuild/protobuf";
import { UnimplementedError } from "../errors.js";
export interface HttpCall {
    verb: string;
    /** With its parameters. */
    path: string;
    body?: Uint8Array | ReadableStream<Uint8Array>;
    idempotencyKey?: string;
}
export declare function unmapped(method: DescMethod): UnimplementedError;
export declare function httpCall(method: DescMethod, request: Message): HttpCall;
export declare function replyOf(method: DescMethod, body: Uint8Array): Message;
