// Every call passes through here on its way to a transport, and gets a token, a deadline, an idempotency key
// and retries. What may be repeated is read from the method's descriptor.

import {
  create,
  type DescMessage,
  type DescMethod,
  type DescService,
  type Message,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { MethodOptions_IdempotencyLevel } from "@bufbuild/protobuf/wkt";
import { cancelled, invalid, type Reason, TelhaError } from "./errors.js";
import type { JsonObject } from "./json.js";
import type { TokenSource } from "./token.js";
import type { Attempt, Transport } from "./transport.js";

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
  }
    ? Kind extends "server_streaming"
      ? (request: MessageInitShape<I>, options?: CallOptions) => AsyncGenerator<MessageShape<O>, void>
      : Kind extends "client_streaming"
        ? (requests: Upload<MessageInitShape<I>>, options?: CallOptions) => Promise<MessageShape<O>>
        : (request: MessageInitShape<I>, options?: CallOptions) => Promise<MessageShape<O>>
    : never;
};

type Request = MessageInitShape<DescMessage>;

const PASSING: readonly Reason[] = ["overloaded", "shutting_down", "store_unavailable"];
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 5_000;
/** A timer that is set further ahead fires at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export class Interceptor {
  constructor(
    private readonly transport: Transport,
    private readonly token: TokenSource,
    private readonly policy: Policy,
  ) {}

  stub<Service extends DescService>(service: Service): Stub<Service> {
    const calls = service.methods.map((method) => [method.localName, this.caller(method)]);
    return Object.fromEntries(calls) as Stub<Service>;
  }

  async openApi(options: CallOptions): Promise<JsonObject> {
    return this.retry(true, this.unaryDeadline(options), options, (attempt) =>
      this.transport.openApi(attempt),
    );
  }

  private unaryDeadline(options: CallOptions): number {
    return deadlineAfter(options.timeoutMs ?? this.policy.timeoutMs ?? 30_000);
  }

  private caller(method: DescMethod): (input: never, options?: CallOptions) => unknown {
    switch (method.methodKind) {
      case "server_streaming":
        return (request: Request, options = {}) => this.download(method, request, options);
      case "client_streaming":
        return (requests: Upload<Request>, options = {}) => this.upload(method, requests, options);
      default:
        return (request: Request, options = {}) => this.unary(method, request, options);
    }
  }

  private async unary(method: DescMethod, fields: Request, options: CallOptions): Promise<Message> {
    const takesKey = "idempotencyKey" in method.input.field;
    // The contract has the empty text for no key.
    const key = takesKey ? (fields as { idempotencyKey?: string }).idempotencyKey || crypto.randomUUID() : "";
    const request = create(method.input, takesKey ? { ...fields, idempotencyKey: key } : fields);
    const deadlineMs = this.unaryDeadline(options);
    try {
      return await this.retry(takesKey || isRepeatable(method), deadlineMs, options, (attempt) =>
        this.transport.unary(method, request, attempt),
      );
    } catch (error) {
      if (takesKey && error instanceof TelhaError) error.idempotencyKey = key;
      throw error;
    }
  }

  /** Retried only until the first message, since after it a repeat would start from the beginning. */
  private async *download(method: DescMethod, fields: Request, options: CallOptions) {
    const request = create(method.input, fields);
    const deadlineMs = deadlineAfter(options.timeoutMs);
    const { stream, first } = await this.retry(isRepeatable(method), deadlineMs, options, async (attempt) => {
      const stream = this.transport.download(method, request, attempt)[Symbol.asyncIterator]();
      return { stream, first: await stream.next() };
    });
    try {
      for (let next = first; !next.done; next = await stream.next()) yield next.value;
    } finally {
      await stream.return?.();
    }
  }

  private async upload(method: DescMethod, upload: Upload<Request>, options: CallOptions): Promise<Message> {
    async function* requests() {
      for await (const fields of typeof upload === "function" ? upload() : upload) {
        yield create(method.input, fields);
      }
    }
    const isSafe = isRepeatable(method) && (typeof upload === "function" || Array.isArray(upload));
    return this.retry(isSafe, deadlineAfter(options.timeoutMs), options, (attempt) =>
      this.transport.upload(method, requests(), attempt),
    );
  }

  private async retry<T>(
    isSafe: boolean,
    deadlineMs: number,
    { signal, requestId }: CallOptions,
    call: (attempt: Attempt) => Promise<T>,
  ): Promise<T> {
    if (requestId !== undefined && !/^[ -~]+$/.test(requestId))
      throw invalid("a request id is printable ASCII");
    const attempts = isSafe ? (this.policy.attempts ?? 7) : 1;
    for (let made = 1; ; made++) {
      try {
        const token = await this.token();
        if (signal?.aborted) throw cancelled(signal);
        return await call({ token, deadlineMs, signal, requestId });
      } catch (error) {
        const pauseMs = backoffMs(made);
        if (!isPassing(error) || made >= attempts || Date.now() + pauseMs >= deadlineMs) throw error;
        await pause(pauseMs, signal);
      }
    }
  }
}

function isRepeatable(method: DescMethod): boolean {
  return method.idempotency !== MethodOptions_IdempotencyLevel.IDEMPOTENCY_UNKNOWN;
}

/** The server is away or busy, and the same call may succeed soon. */
export function isPassing(error: unknown): boolean {
  return error instanceof TelhaError && PASSING.includes(error.reason);
}

/** Doubles with each failure. The random part keeps clients from all coming back at once. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), LONGEST_PAUSE_MS) * (0.75 + Math.random() / 2);
}

export function deadlineAfter(timeoutMs: number | undefined): number {
  if (timeoutMs === undefined) return Infinity;
  if (!(timeoutMs > 0)) throw invalid(`timeoutMs must be above 0, and is ${timeoutMs}`);
  return Date.now() + Math.min(timeoutMs, LONGEST_TIMEOUT_MS);
}

export function pause(pauseMs: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve, reject) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      if (signal?.aborted) reject(cancelled(signal));
      else resolve();
    };
    const timer = setTimeout(end, signal?.aborted ? 0 : pauseMs);
    signal?.addEventListener("abort", end);
  });
}
