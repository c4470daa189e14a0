// What goes in comes back, or is refused before anything is written.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Decimal, decodeJson, encodeJson, Instant, type NewRecord, type Time, type Where } from "@telha/sdk";
import { refusal } from "./support/helpers.js";
import { Server } from "./support/server.js";

const server = await Server.start();
after(() => server.stop());

test("properties come back exact", async () => {
  const telha = server.client();
  const properties = {
    largest: 2n ** 64n - 1n,
    smallest: 1n - 10n ** 38n,
    decimals: ["1234567890123456.78", "-1.000000000000000001", "1.2345e-323"].map(
      (text) => new Decimal(text),
    ),
    nested: [{ unsafe: 2n ** 53n + 1n, safe: Number.MAX_SAFE_INTEGER }],
    doubles: [1.5777777777770001, 2 ** 53, 2 ** 60, 1e20, -1e300, 5e-324, 0.1 + 0.2],
    text: 'a "quoted" \\ ,18446744073709551615 \u0000 😀',
    digits: "18446744073709551615",
    bytes: Uint8Array.from({ length: 256 }, (_, byte) => byte),
    noBytes: new Uint8Array(),
    ["__proto__"]: { count: 2n ** 63n },
    nothing: null,
  };
  const { id } = await telha.records.create({
    labels: ["Thing"],
    properties: { ...properties, absent: undefined },
  });
  const record = await telha.records.get(id);
  assert.deepEqual(record?.properties, properties);
  assert.deepEqual((await telha.records.update(id, record.properties)).properties, properties);
  const patched = await telha.records.patch(id, { noBytes: Buffer.from("hi") });
  assert.deepEqual(patched.properties, { ...properties, noBytes: Uint8Array.of(104, 105) });
});

test("a filter tells 2⁵³ from 2⁵³ + 1", async () => {
  const telha = server.client();
  await telha.batch({
    records: [0n, 1n].map((more) => ({ labels: ["N"], properties: { n: 2n ** 53n + more } })),
  });
  const found = await telha.query({ where: { n: { $gt: 2n ** 53n } } }).toArray();
  assert.deepEqual(
    found.map(({ properties }) => properties.n),
    [2n ** 53n + 1n],
  );
});

test("a decimal is exact in filters and sums, and is a number where that loses nothing", async () => {
  const telha = server.client();
  const amounts = [0.1, new Decimal("0.20"), new Decimal("1234567890123456.78"), "n/a"];
  await telha.batch({ records: amounts.map((amount) => ({ labels: ["Sale"], properties: { amount } })) });
  const total = (where: Where) =>
    telha.query({ where, aggregate: { metrics: { total: { $sum: "amount" } } } }).page();

  const small = await total({ amount: { $lt: new Decimal("1234567890123456.78") } });
  assert.deepEqual([small.rows, small.leftOut], [[{ total: 0.3 }], []]);
  const all = await total({});
  assert.deepEqual(all.rows, [{ total: new Decimal("1234567890123457.08") }]);
  assert.deepEqual(all.leftOut, [{ metric: "total", count: 1, types: ["string"] }]);

  assert.ok(new Decimal("1.50e1").equals(15) && !new Decimal("1.000000000000000001").equals(1));
  assert.throws(() => new Decimal('1,"injected":2'), { reason: "input_invalid" });
  const tooLong = telha.records.create({ labels: ["Sale"], properties: { amount: 10n ** 38n } });
  assert.match((await refusal(tooLong)).message, /39 digits/);
});

test("a Date and an Instant are the same time in properties and filters", async () => {
  const telha = server.client();
  const date = new Date("2024-03-05T08:15:00Z");
  const times = [Instant.from("2024-03-05T08:15:00.000001Z"), date, Instant.from(date)];
  await telha.batch({ records: times.map((at) => ({ labels: ["Call"], properties: { at } })) });
  for (const since of [date, Instant.from(date), "2024-03-05T09:15:00+01:00"]) {
    const found = await telha.query({ where: { at: { $gte: since } }, orderBy: [{ field: "at" }] }).toArray();
    assert.deepEqual(
      found.map(({ properties }) => properties.at),
      ["2024-03-05T08:15:00.000Z", "2024-03-05T08:15:00.000Z", "2024-03-05T08:15:00.000001Z"],
    );
  }
});

test("times keep their microseconds, before 1970 too", async () => {
  const telha = server.client();
  const spans = [
    ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z"],
    ["1969-12-31T23:59:59.999999Z", "1970-01-01T00:00:00Z"],
    ["1970-01-01T00:00:00Z", "1970-01-01T00:00:00.000001Z"],
    ["2024-02-29T12:00:00.12Z", "9999-12-31T23:59:59.999999Z"],
  ] as const;
  for (const [start, end] of spans) {
    const { id, txTime } = await telha.records.create({
      labels: ["T"],
      validTime: { start, end },
      sourceTime: start,
    });
    const record = await telha.records.get(id, { atValidTime: Instant.from(start), atTxTime: txTime });
    assert.equal(
      JSON.stringify([record?.validTime, record?.sourceTime]),
      JSON.stringify([{ start, end }, start]),
    );
    const earlier = new Instant(txTime.micros - 1n);
    assert.equal(await telha.records.get(id, { atValidTime: start, atTxTime: earlier }), undefined);
  }
});

test("every form of a time means the same moment", () => {
  const noon = Instant.from("2024-03-01T12:00:00Z");
  for (const time of [new Date(Date.UTC(2024, 2, 1, 12)), "2024-03-01t13:30+01:30", 1_709_294_400_000_000n]) {
    assert.ok(noon.equals(time), String(time));
  }
  assert.ok(Instant.from("2024-03-01") < noon && noon < Instant.from("2024-03-01T12:00:00.000001Z"));
  assert.equal(new Instant(-1n).toDate().getTime(), -1);
  const bad = [
    "2023-02-29",
    "2024-03-01T12:00:00",
    "1/2/2024",
    "0000-01-01",
    new Date(NaN),
    1_717_200_000n,
    1e15,
    null,
  ];
  for (const time of bad)
    assert.throws(() => Instant.from(time as Time), { reason: "input_invalid" }, String(time));
});

test("what JSON would change is refused, with its pointer", () => {
  for (const value of [NaN, Infinity, new Map(), /x/, new Date(NaN), () => 1, Uint8Array.of(1), undefined]) {
    assert.throws(() => encodeJson({ "a/b": [0, value] }), { reason: "input_invalid", pointer: "/a~1b/1" });
  }
  const cycle: object[] = [];
  cycle.push(cycle);
  assert.throws(() => encodeJson(cycle), /contains itself/);
  assert.deepEqual(decodeJson(encodeJson([new Date(0), -0, 2n ** 63n])), [
    "1970-01-01T00:00:00.000Z",
    -0,
    2n ** 63n,
  ]);
});

test("a slip in JavaScript writes nothing and widens no filter", async () => {
  const telha = server.client();
  const slips = [
    { labels: "Person" },
    { labels: ["P"], validtime: {} },
    { labels: ["P"], validTime: new Date(0) },
  ];
  for (const record of slips) {
    assert.equal((await refusal(telha.records.create(record as NewRecord))).reason, "input_invalid");
  }
  assert.deepEqual(await telha.query({}).toArray(), []);
  const error = await refusal(
    telha.query<{ owner: string }>({ where: { $or: [{ owner: undefined }] } }).toArray(),
  );
  assert.deepEqual([error.reason, error.pointer], ["query_invalid", "/where/$or/0/owner"]);
});
