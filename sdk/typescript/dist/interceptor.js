// Every call passes through here on its way to a transport, and gets a token, a deadline, an idempotency key
// and retries. What may be repeated is read from the method's descriptor.
import { create, } from "@bufbuild/protobuf";
import { MethodOptions_IdempotencyLevel } from "@bufbuild/protobuf/wkt";
import { cancelled, invalid, TelhaError } from "./errors.js";
const PASSING = ["overloaded", "shutting_down", "store_unavailable"];
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 5_000;
/** A timer that is set further ahead fires at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
export class Interceptor {
    transport;
    token;
    policy;
    constructor(transport, token, policy) {
        this.transport = transport;
        this.token = token;
        this.policy = policy;
    }
    stub(service) {
        const calls = service.methods.map((method) => [method.localName, this.caller(method)]);
        return Object.fromEntries(calls);
    }
    async openApi(options) {
        return this.retry(true, this.unaryDeadline(options), options, (attempt) => this.transport.openApi(attempt));
    }
    unaryDeadline(options) {
        return deadlineAfter(options.timeoutMs ?? this.policy.timeoutMs ?? 30_000);
    }
    caller(method) {
        switch (method.methodKind) {
            case "server_streaming":
                return (request, options = {}) => this.download(method, request, options);
            case "client_streaming":
                return (requests, options = {}) => this.upload(method, requests, options);
            default:
                return (request, options = {}) => this.unary(method, request, options);
        }
    }
    async unary(method, fields, options) {
        const takesKey = "idempotencyKey" in method.input.field;
        // The contract has the empty text for no key.
        const key = takesKey ? fields.idempotencyKey || crypto.randomUUID() : "";
        const request = create(method.input, takesKey ? { ...fields, idempotencyKey: key } : fields);
        const deadlineMs = this.unaryDeadline(options);
        try {
            return await this.retry(takesKey || isRepeatable(method), deadlineMs, options, (attempt) => this.transport.unary(method, request, attempt));
        }
        catch (error) {
            if (takesKey && error instanceof TelhaError)
                error.idempotencyKey = key;
            throw error;
        }
    }
    /** Retried only until the first message, since after it a repeat would start from the beginning. */
    async *download(method, fields, options) {
        const request = create(method.input, fields);
        const deadlineMs = deadlineAfter(options.timeoutMs);
        const { stream, first } = await this.retry(isRepeatable(method), deadlineMs, options, async (attempt) => {
            const stream = this.transport.download(method, request, attempt)[Symbol.asyncIterator]();
            return { stream, first: await stream.next() };
        });
        try {
            for (let next = first; !next.done; next = await stream.next())
                yield next.value;
        }
        finally {
            await stream.return?.();
        }
    }
    async upload(method, upload, options) {
        async function* requests() {
            for await (const fields of typeof upload === "function" ? upload() : upload) {
                yield create(method.input, fields);
            }
        }
        const isSafe = isRepeatable(method) && (typeof upload === "function" || Array.isArray(upload));
        return this.retry(isSafe, deadlineAfter(options.timeoutMs), options, (attempt) => this.transport.upload(method, requests(), attempt));
    }
    async retry(isSafe, deadlineMs, { signal, requestId }, call) {
        if (requestId !== undefined && !/^[ -~]+$/.test(requestId))
            throw invalid("a request id is printable ASCII");
        const attempts = isSafe ? (this.policy.attempts ?? 7) : 1;
        for (let made = 1;; made++) {
            try {
                const token = await this.token();
                if (signal?.aborted)
                    throw cancelled(signal);
                return await call({ token, deadlineMs, signal, requestId });
            }
            catch (error) {
                const pauseMs = backoffMs(made);
                if (!isPassing(error) || made >= attempts || Date.now() + pauseMs >= deadlineMs)
                    throw error;
                await pause(pauseMs, signal);
            }
        }
    }
}
function isRepeatable(method) {
    return method.idempotency !== MethodOptions_IdempotencyLevel.IDEMPOTENCY_UNKNOWN;
}
/** The server is away or busy, and the same call may succeed soon. */
export function isPassing(error) {
    return error instanceof TelhaError && PASSING.includes(error.reason);
}
/** Doubles with each failure. The random part keeps clients from all coming back at once. */
export function backoffMs(failures) {
    return Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), LONGEST_PAUSE_MS) * (0.75 + Math.random() / 2);
}
export function deadlineAfter(timeoutMs) {
    if (timeoutMs === undefined)
        return Infinity;
    if (!(timeoutMs > 0))
        throw invalid(`timeoutMs must be above 0, and is ${timeoutMs}`);
    return Date.now() + Math.min(timeoutMs, LONGEST_TIMEOUT_MS);
}
export function pause(pauseMs, signal) {
    return new Promise((resolve, reject) => {
        const end = () => {
            clearTimeout(timer);
            signal?.removeEventListener("abort", end);
            if (signal?.aborted)
                reject(cancelled(signal));
            else
                resolve();
        };
        const timer = setTimeout(end, signal?.aborted ? 0 : pauseMs);
        signal?.addEventListener("abort", end);
    });
}
