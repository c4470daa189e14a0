// REST on `fetch`, for runtimes that have no sockets.

import type { DescMethod, Message } from "@bufbuild/protobuf";
import {
  invalid,
  knownReason,
  messageOf,
  reasonOfStatus,
  TelhaError,
  UnimplementedError,
} from "../errors.js";
import { AppLayerService, type IngestRequest } from "../gen/telha/v1/telha_pb.js";
import { decodeJson, type JsonObject } from "../json.js";
import { type Attempt, Ending, HEADERS, parseUrl, quotaOf, type Transport } from "../transport.js";
import { type HttpCall, httpCall, replyOf, unmapped } from "./routes.js";

export interface RestOptions {
  /** The server's `http.addr`: `https://host:port` or, on loopback, `http://host:port`. */
  url: string;
  /** In place of the runtime's own. */
  fetch?: typeof fetch;
}

interface Problem {
  reason?: string;
  detail?: string;
  pointer?: string;
  guidance?: string;
  requestId?: string;
}

export class RestTransport implements Transport {
  readonly #base: string;
  readonly #fetch: typeof fetch;

  constructor(options: RestOptions) {
    const url = parseUrl(options.url, "Use https://host:port, or http://127.0.0.1:port.");
    this.#base = `${url.origin}${url.pathname.replace(/\/$/, "")}/v1/`;
    // Some runtimes refuse a `fetch` that is called as a method of another object.
    this.#fetch = (...call) => (options.fetch ?? fetch)(...call);
  }

  async unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message> {
    return replyOf(method, await this.#send(httpCall(method, request), attempt));
  }

  download(method: DescMethod): never {
    throw unmapped(method);
  }

  async upload(method: DescMethod, requests: AsyncIterable<Message>, attempt: Attempt): Promise<Message> {
    if (method !== AppLayerService.method.ingest) throw unmapped(method);
    const messages = (requests as AsyncIterable<IngestRequest, undefined>)[Symbol.asyncIterator]();
    const { value: first } = await messages.next();
    if (first === undefined) throw invalid("the upload has no message");
    let failure: { error: unknown } | undefined;
    const body = new ReadableStream<Uint8Array>({
      start: (stream) => stream.enqueue(first.content),
      async pull(stream) {
        const next = await messages.next().catch((error: unknown) => {
          failure = { error };
          throw error;
        });
        if (next.done) stream.close();
        else stream.enqueue(next.value.content);
      },
    });
    try {
      return replyOf(method, await this.#send({ ...httpCall(method, first), body }, attempt));
    } catch (error) {
      void messages.return?.();
      throw failure ? failure.error : error;
    }
  }

  async openApi(attempt: Attempt): Promise<JsonObject> {
    return decodeJson(await this.#send({ verb: "GET", path: "openapi.json" }, attempt)) as JsonObject;
  }

  findKey(): never {
    throw invalid("a client of RestTransport needs the option `key` or `token`");
  }

  close(): void {
    // The runtime owns the connections.
  }

  async #send(call: HttpCall, attempt: Attempt): Promise<Uint8Array> {
    const headers = headersOf(call, attempt);
    const ending = new Ending(attempt);
    let response, body;
    try {
      // Following a redirect would hand the token to another host.
      const options = { redirect: "manual", duplex: "half", signal: ending.signal } as const;
      response = await this.#fetch(this.#base + call.path, {
        method: call.verb,
        headers,
        body: call.body,
        ...options,
      });
      body = new Uint8Array(await response.arrayBuffer());
    } catch (cause) {
      ending.signal.throwIfAborted();
      throw new TelhaError(
        "store_unavailable",
        `cannot reach the server at ${this.#base}: ${messageOf((cause as Error).cause ?? cause)}`,
        {
          guidance:
            "Check that `telha serve` is running with http.addr set, and that the URL is that address.",
          cause,
        },
      );
    } finally {
      ending.end();
    }
    if (response.ok && response.headers.get("content-type")?.startsWith("application/json")) return body;
    throw errorOf(response, body);
  }
}

function headersOf({ body, idempotencyKey }: HttpCall, { token, requestId, deadlineMs }: Attempt): Headers {
  const timeoutMs = deadlineMs === Infinity ? undefined : Math.max(Math.ceil(deadlineMs - Date.now()), 1);
  const headers = {
    [HEADERS.token]: token,
    [HEADERS.requestId]: requestId,
    "x-telha-timeout": timeoutMs && `${timeoutMs}ms`,
    "content-type": body && (body instanceof Uint8Array ? "application/json" : "application/octet-stream"),
    // A header is bytes, one to a character.
    "idempotency-key": idempotencyKey && String.fromCharCode(...new TextEncoder().encode(idempotencyKey)),
  };
  try {
    return new Headers(
      Object.entries(headers).filter((entry): entry is [string, string] => Boolean(entry[1])),
    );
  } catch {
    throw invalid("the token or the idempotency key holds a character that a header cannot");
  }
}

function errorOf({ status, headers }: Response, body: Uint8Array): TelhaError {
  if (headers.get("content-type") !== "application/problem+json") {
    const reason = [502, 503].includes(status)
      ? "store_unavailable"
      : status === 504
        ? "deadline_exceeded"
        : "internal";
    return new TelhaError(reason, `something other than Telha answered, with HTTP status ${status}`);
  }
  const { reason, detail = "", pointer, guidance, requestId } = decodeJson(body) as Problem;
  const details = { pointer, guidance, requestId, quota: quotaOf((name) => headers.get(name) ?? undefined) };
  return reason === "unimplemented"
    ? new UnimplementedError("REST_UNMAPPED", detail, details)
    : new TelhaError(knownReason(reason) ?? reasonOfStatus(status), detail, details);
}
