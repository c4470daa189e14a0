import assert from "node:assert/strict";
import type { DescMethod } from "@bufbuild/protobuf";
import { TelhaError, type Transport } from "@telha/sdk";

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** The first item that passes the test. Leaving the loop ends the stream. */
export async function first<T>(
  items: AsyncIterable<T>,
  passes: (item: T) => unknown = () => true,
): Promise<T> {
  for await (const item of items) if (passes(item)) return item;
  assert.fail("the stream ended");
}

export async function refusal(call: Promise<unknown>): Promise<TelhaError> {
  const error = await call.then(
    () => assert.fail("the call succeeded"),
    (error: unknown) => error,
  );
  assert.ok(error instanceof TelhaError, String(error));
  return error;
}

/** A transport that lets `onReply` see each reply of a real one, and lose it by throwing. */
export function observed(inner: Transport, onReply: (method: DescMethod) => void): Transport {
  const seen = <T>(method: DescMethod, reply: T) => (onReply(method), reply);
  return {
    unary: async (method, ...rest) => seen(method, await inner.unary(method, ...rest)),
    upload: async (method, ...rest) => seen(method, await inner.upload(method, ...rest)),
    async *download(method, ...rest) {
      for await (const reply of inner.download(method, ...rest)) yield seen(method, reply);
    },
    openApi: (attempt) => inner.openApi(attempt),
    findKey: () => inner.findKey(),
    close: () => inner.close(),
  };
}
