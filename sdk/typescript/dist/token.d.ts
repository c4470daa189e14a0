declare const SHAPES: {
    app: {
        tenant: boolean;
        worker: boolean;
    };
    mcp: {
        tenant: boolean;
        worker: boolean;
    };
    admin: {
        tenant: boolean;
        worker: boolean;
    };
    worker: {
        tenant: boolean;
        worker: boolean;
    };
    clarify: {
        tenant: boolean;
        worker: boolean;
    };
    operator: {
        tenant: boolean;
        worker: boolean;
    };
    connector: {
        tenant: boolean;
        worker: boolean;
    };
};
export type Audience = keyof typeof SHAPES;
/** Who a token speaks for. Each audience takes only the ids that it has room for. */
export interface Identity {
    /** `app` unless given. */
    audience?: Audience;
    /** `default` unless given. */
    tenant?: string;
    /** `default` unless given. */
    organization?: string;
    /** For `worker`, `clarify`, `connector` and `operator`. `telha` unless given. */
    workerId?: string;
}
/** A root key or a narrower one: 32 bytes, or their 64 hexadecimal digits. */
export type Key = string | Uint8Array;
/** Gives a token that is good now. */
export type TokenSource = () => string | Promise<string>;
export declare function signToken(key: Key, identity?: Identity, issuedAt?: Date): Promise<string>;
/** From a root key, the narrowest key that signs for this identity, in hexadecimal. */
export declare function deriveKey(rootKey: Key, identity: Identity): Promise<string>;
/** Signs a token and renews it in time. A function for `key` is asked at each renewal, so keys can rotate. */
export declare function renewingToken(key: Key | (() => Key | Promise<Key>), identity?: Identity): TokenSource;
export {};
