import { type DescMethod, type Message } from "@bufbuild/protobuf";
import { type Attempt, type Transport } from "../transport.js";
export interface GrpcOptions {
    /**
     * `unix:///path`, `https://host:port` or, on loopback, `http://host:port`. Otherwise `TELHA_ADDRESS`, or
     * else the local socket.
     */
    address?: string;
    /** Holds the key of a client that is given none. Otherwise `TELHA_KEY_FILE`, or else the local server's. */
    keyFile?: string;
    /** The certificates to trust. Otherwise `TELHA_CA_FILE`, or else Node's own. */
    caFile?: string;
}
export declare class GrpcTransport implements Transport {
    #private;
    readonly address: string;
    constructor({ address, keyFile, caFile }?: GrpcOptions);
    unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message>;
    download(method: DescMethod, request: Message, attempt: Attempt): AsyncGenerator<Message>;
    /**
     * Node.js ends a stream cleanly just before it resets it, so the server would store a cancelled upload as
     * if it were whole. An upload is therefore never cancelled, nor given the library's deadline. It is
     * abandoned with a last message that the server cannot decode.
     */
    upload(method: DescMethod, requests: AsyncIterable<Message>, attempt: Attempt): Promise<Message>;
    openApi(): never;
    findKey(): Promise<string>;
    /** Calls in progress finish. An idle connection never keeps the process alive, closed or not. */
    close(): void;
}
