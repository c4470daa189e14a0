// A transport makes one attempt at one call of the contract. Tokens, keys and retries are the interceptor's.
import { cancelled, invalid, TelhaError } from "./errors.js";
/** A signal for an attempt's deadline and its caller's signal together. Its reason is the error to throw. */
export class Ending {
    #controller = new AbortController();
    signal = this.#controller.signal;
    constructor({ deadlineMs, signal }) {
        const expire = () => {
            this.#controller.abort(new TelhaError("deadline_exceeded", "the call did not finish within its deadline"));
        };
        const timer = deadlineMs === Infinity ? undefined : setTimeout(expire, deadlineMs - Date.now());
        const cancel = () => this.#controller.abort(cancelled(signal));
        signal?.addEventListener("abort", cancel);
        this.signal.addEventListener("abort", () => {
            clearTimeout(timer);
            signal?.removeEventListener("abort", cancel);
        });
        if (signal?.aborted)
            cancel();
    }
    /** Call it when the attempt is over. */
    end() {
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
export function quotaOf(header) {
    const [dimension, current = 0, limit = 0] = ["dimension", "current", "limit"].map((part) => header(`telha-quota-${part}`));
    return dimension === undefined ? undefined : { dimension, current: BigInt(current), limit: BigInt(limit) };
}
/** Reads `https://host:port`, or `http://` on loopback, where a token stays on this machine. */
export function parseUrl(address, guidance) {
    const refuse = (problem) => invalid(`the address ${JSON.stringify(address)} ${problem}`, { guidance });
    if (!/^https?:\/\//.test(address) || !URL.canParse(address))
        throw refuse("is not a URL that Telha serves");
    const url = new URL(address);
    if (url.protocol === "http:" && !/^(localhost|127(\.\d+){3}|\[::1])$/.test(url.hostname)) {
        throw refuse("would send tokens over the network unencrypted");
    }
    return url;
}
