// A transport makes one attempt at one call of the contract. Tokens, keys and retries are the interceptor's.

import type { DescMethod, Message } from "@bufbuild/protobuf";
import { cancelled, invalid, type Quota, TelhaError } from "./errors.js";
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
export class Ending {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;

  constructor({ deadlineMs, signal }: Attempt) {
    const expire = () => {
      this.#controller.abort(
        new TelhaError("deadline_exceeded", "the call did not finish within its deadline"),
      );
    };
    const timer = deadlineMs === Infinity ? undefined : setTimeout(expire, deadlineMs - Date.now());
    const cancel = () => this.#controller.abort(cancelled(signal));
    signal?.addEventListener("abort", cancel);
    this.signal.addEventListener("abort", () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
    });
    if (signal?.aborted) cancel();
  }

  /** Call it when the attempt is over. */
  end(): void {
    this.#controller.abort();
  }
}

export const HEADERS = {
  token: "x-telha-token",
  requestId: "x-telha-request-id",
  reason: "telha-reason",
  pointer: "telha-pointer",
  guidance: "telha-guidance-bin",
};

export function quotaOf(header: (name: string) => string | undefined): Quota | undefined {
  const [dimension, current = 0, limit = 0] = ["dimension", "current", "limit"].map((part) =>
    header(`telha-quota-${part}`),
  );
  return dimension === undefined ? undefined : { dimension, current: BigInt(current), limit: BigInt(limit) };
}

/** Reads `https://host:port`, or `http://` on loopback, where a token stays on this machine. */
export function parseUrl(address: string, guidance: string): URL {
  const refuse = (problem: string) =>
    invalid(`the address ${JSON.stringify(address)} ${problem}`, { guidance });
  if (!/^https?:\/\//.test(address) || !URL.canParse(address)) throw refuse("is not a URL that Telha serves");
  const url = new URL(address);
  if (url.protocol === "http:" && !/^(localhost|127(\.\d+){3}|\[::1])$/.test(url.hostname)) {
    throw refuse("would send tokens over the network unencrypted");
  }
  return url;
}
