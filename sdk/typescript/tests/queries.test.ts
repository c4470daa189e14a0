import assert from "node:assert/strict";
import { after, test } from "node:test";
import { collect, refusal } from "./support/helpers.js";
import { Server } from "./support/server.js";

const server = await Server.start({ TELHA_QUERY_SCAN_BUDGET: "400" });
after(() => server.stop());

interface Item {
  n: number;
  tags?: string[];
}
const telha = server.client();
const numbers = Array.from({ length: 1_200 }, (_, n) => n);
const { txTime } = await telha.batch({
  records: numbers.map((n) => ({ labels: ["Item"], properties: { n } })),
});
const ordered = { find: "Item", orderBy: [{ field: "n" }] } as const;
const numbersOf = (rows: { properties: Item }[]) => rows.map(({ properties }) => properties.n);

test("cursors are followed to the end, or to the limit", async () => {
  assert.deepEqual(numbersOf(await collect(telha.query<Item>(ordered))), numbers);
  for (const limit of [3, 1_100]) {
    assert.deepEqual(
      numbersOf(await telha.query<Item>({ ...ordered, limit }).toArray()),
      numbers.slice(0, limit),
    );
  }
  const sides = { baseline: { atTxTime: "2020-01-01" }, comparison: { atTxTime: txTime } };
  assert.equal(new Set((await telha.compare(sides).toArray()).map(({ id }) => id)).size, 1_200);
});

test("a page that the scan budget left empty is not the end", async () => {
  const rare = telha.query<Item>({ find: "Item", where: { n: 1_199 } });
  assert.ok((await collect(rare.pages())).some(({ rows, stats }) => rows.length === 0 && stats.partial));
  assert.deepEqual(numbersOf(await rare.toArray()), [1_199]);
});

test("a page gives its cursor and its coordinate", async () => {
  const { nextCursor, coordinate } = await telha.query({ ...ordered, limit: 2 }).page();
  assert.deepEqual(coordinate.atTxTime, txTime);
  const second = await telha.query<Item>({ ...ordered, limit: 2, cursor: nextCursor }).page();
  assert.deepEqual(numbersOf(second.rows), [2, 3]);
});

test("mistakes are caught by the compiler, and by the server", async () => {
  // @ts-expect-error -- no such operator
  const error = await refusal(telha.query<Item>({ where: { n: { $gtt: 1 } } }).toArray());
  assert.deepEqual([error.reason, error.code, error.status], ["query_invalid", "INVALID_ARGUMENT", 400]);
  assert.equal(error.pointer, "/where/n/$gtt");
  assert.match(`${error.message} ${error.guidance ?? ""}`, /\$gte?\b/);
  // @ts-expect-error -- a snapshot names a time
  assert.equal((await refusal(telha.snapshot({ find: "Item" }).toArray())).reason, "query_invalid");
  // @ts-expect-error -- no such key
  assert.equal((await refusal(telha.query({ "é%": 1 }).toArray())).pointer, "/é%");
  // @ts-expect-error -- no such property
  assert.deepEqual(await telha.query<Item>({ where: { m: 1 } }).toArray(), []);
  // @ts-expect-error -- a number is not text
  assert.deepEqual(await telha.query<Item>({ where: { n: "1", tags: "a" } }).toArray(), []);
});
