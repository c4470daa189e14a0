// A token is base64url(msgpack payload ‖ HMAC-SHA256 of it). Signing uses Web Crypto, which every runtime has.

import { base64Encode } from "@bufbuild/protobuf/wire";
import { encode } from "@msgpack/msgpack";
import { invalid } from "./errors.js";

const SHAPES = {
  app: { tenant: true, worker: false },
  mcp: { tenant: true, worker: false },
  admin: { tenant: true, worker: false },
  worker: { tenant: false, worker: true },
  clarify: { tenant: false, worker: true },
  operator: { tenant: false, worker: true },
  connector: { tenant: true, worker: true },
};
/** A token holds for 30 s beyond the server's time to live, however short that is set. */
const RENEWAL_MS = 10_000;
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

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
  /** Whom the token is for. Its commits have this actor, whatever their requests say. */
  subject?: string;
}

/** A root key or a narrower one: 32 bytes, or their 64 hexadecimal digits. */
export type Key = string | Uint8Array;

/** Gives a token that is good now. */
export type TokenSource = () => string | Promise<string>;

export async function signToken(key: Key, identity: Identity = {}, issuedAt = new Date()): Promise<string> {
  const { aud, ...ids } = claimsOf(identity);
  const sub = identity.subject === undefined ? {} : { sub: identity.subject };
  const payload = encode({ v: 1, ...ids, ...sub, iat: Math.floor(issuedAt.getTime() / 1000), aud });
  return base64Encode(new Uint8Array([...payload, ...(await hmac(bytesOf(key), payload))]), "url");
}

/** From a root key, the narrowest key that signs for this identity, in hexadecimal. */
export async function deriveKey(rootKey: Key, identity: Identity): Promise<string> {
  const { aud, ...ids } = claimsOf(identity);
  const text = new TextEncoder();
  let key = await hmac(bytesOf(rootKey), text.encode(`telha.v1/${aud}`));
  if (SHAPES[aud].tenant) key = await hmac(key, text.encode(Object.values(ids).join("/")));
  return Array.from(key, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Signs a token and renews it in time. A function for `key` is asked at each renewal, so keys can rotate. */
export function renewingToken(key: Key | (() => Key | Promise<Key>), identity: Identity = {}): TokenSource {
  claimsOf(identity);
  let token: Promise<string> | undefined;
  let signedAtMs = 0;
  async function sign(): Promise<string> {
    return signToken(typeof key === "function" ? await key() : key, identity);
  }
  return () => {
    if (token === undefined || Math.abs(Date.now() - signedAtMs) >= RENEWAL_MS) {
      signedAtMs = Date.now();
      token = sign();
      token.catch(() => (token = undefined));
    }
    return token;
  };
}

function claimsOf(identity: Identity): { tid?: string; oid?: string; wid?: string; aud: Audience } {
  // An id that is present but undefined is a bug in the caller. It must not lead to the default tenant.
  const ids = { tenant: "default", organization: "default", workerId: "telha", ...identity };
  const aud = identity.audience ?? "app";
  if (!Object.hasOwn(SHAPES, aud)) {
    throw invalid(`the audience must be one of ${Object.keys(SHAPES).join(", ")}`);
  }
  if (identity.subject !== undefined && !isSubject(identity.subject)) {
    throw invalid("a subject must be 1 to 255 bytes");
  }
  return {
    ...(SHAPES[aud].tenant && {
      tid: canonicalId(ids.tenant, "tenant"),
      oid: canonicalId(ids.organization, "organization"),
    }),
    ...(SHAPES[aud].worker && { wid: canonicalId(ids.workerId, "worker") }),
    aud,
  };
}

function isSubject(text: unknown): boolean {
  return typeof text === "string" && text !== "" && new TextEncoder().encode(text).length <= 255;
}

function canonicalId(id: unknown, kind: string): string {
  if (typeof id !== "string" || !/^[\w.:@-]{1,64}$/.test(id)) {
    throw invalid(`the ${kind} id must be 1 to 64 characters from A-Z a-z 0-9 . _ : @ -`);
  }
  return UUID.test(id) ? id.toLowerCase() : id;
}

function bytesOf(key: Key): Uint8Array {
  if (key instanceof Uint8Array && key.length === 32) return key;
  if (typeof key !== "string" || !/^[\da-f]{64}$/i.test(key.trim())) {
    throw invalid("a key is 32 bytes, or 64 hexadecimal digits");
  }
  return Uint8Array.from(key.match(/\w\w/g) ?? [], (digits) => parseInt(digits, 16));
}

async function hmac(key: Uint8Array, message: Uint8Array): Promise<Uint8Array> {
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const imported = await crypto.subtle.importKey("raw", key, algorithm, false, ["sign"]);
  return new Uint8Array(await crypto.subtle.sign("HMAC", imported, message));
}
