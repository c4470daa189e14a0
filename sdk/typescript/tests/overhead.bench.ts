// Times the SDK beside bare gRPC stubs that do the least a caller could: a fixed token, no retries, and
// JSON.stringify and JSON.parse for properties. The two take turns call by call, so that both meet the same
// server and the same load. Exits 1 if the SDK adds over 20% to a median.

import { readFileSync } from "node:fs";
import {
  create,
  type DescMessage,
  type DescMethodUnary,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { Client, credentials, Metadata } from "@grpc/grpc-js";
import { signToken, v1 } from "@telha/sdk";
import { Server } from "./support/server.js";

const server = await Server.start({ TELHA_GRPC_TOKEN_TTL: "3600s" });
const telha = server.client({ tenant: "default" });
const channel = new Client(server.addresses.socket, credentials.createInsecure(), {
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
});
const metadata = new Metadata();
metadata.set("x-telha-token", await signToken(readFileSync(server.keyFile, "utf8")));

function raw<I extends DescMessage, O extends DescMessage>(
  method: DescMethodUnary<I, O>,
  request: MessageInitShape<I>,
) {
  return new Promise<MessageShape<O>>((resolve, reject) => {
    channel.makeUnaryRequest(
      `/${method.parent.typeName}/${method.name}`,
      (fields) => Buffer.from(toBinary(method.input, create(method.input, fields))),
      (bytes) => fromBinary(method.output, bytes),
      request,
      metadata,
      { deadline: Date.now() + 30_000 },
      (error, reply) => (reply ? resolve(reply) : reject(error ?? new Error("no reply"))),
    );
  });
}

const { query, batchWrite, createRecords } = v1.AppLayerService.method;
const decoder = new TextDecoder();
const json = (value: object) => Buffer.from(JSON.stringify(value));
const properties = {
  name: "Ana Pereira",
  age: 41,
  email: "ana@example.com",
  tags: ["a", "b"],
  address: { city: "Porto" },
};
const many = (count: number, label: string) =>
  Array.from({ length: count }, () => ({ labels: [label], properties }));
const rawRecords = (count: number) =>
  many(count, "Written").map(({ labels }) => ({ labels, propertiesJson: json(properties) }));
async function rawQuery(question: object) {
  const { records } = await raw(query, { queryJson: json(question) });
  return records.map((record) => JSON.parse(decoder.decode(record.propertiesJson)) as unknown);
}

const [id = ""] = (await telha.batch({ records: many(1_000, "Person") })).recordIds;
const page = { find: "Person", limit: 1_000 };
const workloads: [name: string, calls: number, raw: () => Promise<unknown>, sdk: () => Promise<unknown>][] = [
  ["get", 4_000, () => rawQuery({ ids: [id] }), () => telha.records.get(id)],
  ["query, 1,000 rows", 200, () => rawQuery(page), () => telha.query(page).toArray()],
  [
    "create",
    2_000,
    () => raw(createRecords, { records: rawRecords(1), idempotencyKey: crypto.randomUUID() }),
    () => telha.records.create({ labels: ["Written"], properties }),
  ],
  [
    "batch, 500 records",
    100,
    () => raw(batchWrite, { records: rawRecords(500), idempotencyKey: crypto.randomUUID() }),
    () => telha.batch({ records: many(500, "Written") }),
  ],
];

const median = (times: number[]) => times.toSorted((left, right) => left - right)[times.length >> 1] ?? NaN;
const report: Record<string, object> = {};
try {
  for (const [name, calls, ...sides] of workloads) {
    const times = sides.map(() => [] as number[]);
    for (let turn = -calls / 4; turn < calls; turn++) {
      for (const side of turn % 2 ? [0, 1] : [1, 0]) {
        const started = performance.now();
        await sides[side]?.();
        if (turn >= 0) times[side]?.push((performance.now() - started) * 1000);
      }
    }
    const [rawMicros = NaN, sdkMicros = NaN] = times.map(median);
    const added = Math.round((sdkMicros / rawMicros - 1) * 1000) / 10;
    report[name] = { "raw µs": Math.round(rawMicros), "SDK µs": Math.round(sdkMicros), "added %": added };
    if (!(added <= 20)) process.exitCode = 1;
  }
} finally {
  await server.stop();
}
console.table(report);
