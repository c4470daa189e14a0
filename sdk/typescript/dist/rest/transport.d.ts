import type { DescMethod, Message } from "@bufbuild/protobuf";
import { type JsonObject } from "../json.js";
import { type Attempt, type Transport } from "../transport.js";
export interface RestOptions {
    /** The server's `http.addr`: `https://host:port` or, on loopback, `http://host:port`. */
    url: string;
    /** In place of the runtime's own. */
    fetch?: typeof fetch;
}
export declare class RestTransport implements Transport {
    #private;
    constructor(options: RestOptions);
    unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message>;
    download(method: DescMethod): never;
    upload(method: DescMethod, requests: AsyncIterable<Message>, attempt: Attempt): Promise<Message>;
    openApi(attempt: Attempt): Promise<JsonObject>;
    findKey(): never;
    close(): void;
}
