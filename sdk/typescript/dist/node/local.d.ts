/** An empty variable counts as unset. */
export declare function variable(name: string): string | undefined;
export declare function localAddress(): string;
/** The first key of the first of these that is set: the file, `TELHA_KEY_FILE`, the local server's settings. */
export declare function readKey(file: string | undefined): Promise<string>;
