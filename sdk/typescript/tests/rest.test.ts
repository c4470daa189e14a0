import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { type Options, type RestOptions, RestTransport, Telha, UnimplementedError, v1 } from "@telha/sdk";
import * as records from "./rpcs/records.js";
import * as reverts from "./rpcs/reverts.js";
import { first, refusal } from "./support/helpers.js";
import { PACKAGE, Server } from "./support/server.js";
import { newFormat } from "./support/worker.js";

const server = await Server.start();
after(() => server.stop());
const key = readFileSync(server.keyFile, "utf8");

function client(options: Options = {}, fetch?: RestOptions["fetch"]): Telha {
  return new Telha(new RestTransport({ url: server.addresses.http, fetch }), {
    key,
    tenant: randomUUID(),
    ...options,
  });
}

for (const [name, scenario] of Object.entries({ ...records, ...reverts }))
  test(name, () => scenario(client()));

test("REST and gRPC read the same values", async () => {
  const [rest, grpc] = [client({ tenant: "both" }), server.client({ tenant: "both" })];
  const id = "Odd/a b+%2F?#é/history";
  const properties = {
    large: 2n ** 64n - 1n,
    double: 2 ** 60,
    bytes: Uint8Array.of(0, 255),
    text: "é\u0000",
  };
  const times = { validTime: { start: "1969-12-31T23:59:59.999999Z" }, sourceTime: "1900-01-01" };
  await rest.records.create({ id, labels: ["Odd"], properties, ...times }, { idempotencyKey: "chave é" });
  await grpc.records.create({ id, labels: ["Odd"], properties, ...times }, { idempotencyKey: "chave é" });
  assert.deepEqual((await rest.records.get(id))?.properties, properties);
  await rest.records.delete(id, { validTime: { end: "2999-01-01" } });
  assert.deepEqual(await rest.records.history(id).toArray(), await grpc.records.history(id).toArray());

  const atValidTime = "2000-01-01";
  const labels = (telha: Telha) =>
    telha
      .stub(v1.SchemaService)
      .describeLabels({ coordinateJson: Buffer.from(JSON.stringify({ atValidTime })) });
  assert.deepEqual((await labels(rest)).labels, (await labels(grpc)).labels);
});

test("a file is ingested, and its jobs are managed", async () => {
  const telha = client();
  const app = telha.stub(v1.AppLayerService);
  const options = { label: "Person", key: ["name"] };
  const upload = await telha.ingest({
    name: "a&b.csv",
    format: "csv",
    content: "name,age\nInês,30\n",
    options,
  });
  assert.equal((await upload.finished()).stats.added, 1);
  const [passage] = (await telha.records.get("Person/Inês"))?.provenance ?? [];
  assert.equal((await app.getSourceText({ ...passage })).text.trim(), "Inês,30");
  assert.equal((await app.listSources({})).sources[0]?.name, "a&b.csv");
  assert.notEqual((await app.deleteSource({ sourceId: upload.sourceId, confirm: true })).jobId, "");

  const { jobId } = await telha.ingest({
    name: "waits",
    format: newFormat(),
    content: new Uint8Array(600_000),
  });
  await app.cancelJob({ jobId });
  assert.deepEqual(
    (await app.listJobs({ state: v1.JobState.CANCELLED })).jobs.map(({ id }) => id),
    [jobId],
  );
  assert.equal((await app.retryJob({ jobId })).job?.state, v1.JobState.QUEUED);
});

test("access is managed", async () => {
  const schema = client({ audience: "admin" }).stub(v1.SchemaService);
  const expireTime = BigInt(Date.now() + 3_600_000) * 1000n;
  const { key } = await schema.createAccessKey({ name: "ana@bi", audience: "mcp", expireTime });
  assert.equal(key?.expireTime, expireTime);
  assert.deepEqual((await schema.listAccessKeys({})).keys, [key]);
  await schema.revokeAccessKey({ name: "ana@bi" });
  assert.deepEqual((await schema.listAccessKeys({})).keys, []);
  await schema.setKeyGeneration({ audience: "app", generation: 2 });
  assert.equal((await schema.listKeyGenerations({})).generations[0]?.generation, 2);
});

test("an upload that fails part-way stores nothing", async () => {
  const telha = client();
  const failure = new Error("the disk went away");
  async function* content() {
    yield Buffer.from("the first half");
    await setTimeout(20);
    throw failure;
  }
  await assert.rejects(telha.ingest({ name: "half", format: newFormat(), content: content() }), failure);
  assert.deepEqual((await telha.stub(v1.AppLayerService).listSources({})).sources, []);
});

test("a write is retried past a proxy's error, and happens once", async () => {
  let calls = 0;
  const telha = client({}, async (...call) => {
    const response = await fetch(...call);
    return calls++ === 0 ? new Response("Bad Gateway", { status: 502 }) : response;
  });
  await telha.records.create({ labels: ["Thing"] });
  assert.equal(calls, 2);
  assert.equal((await telha.query({}).toArray()).length, 1);
});

test("errors are the same as over gRPC", async () => {
  const refused = async (telha: Telha) => {
    const { reason, code, status, message, pointer, guidance, requestId } = await refusal(
      telha.query({ where: { n: { $gtt: 1 } as object } }, { requestId: "mine" }).page(),
    );
    return { reason, code, status, message, pointer, guidance, requestId };
  };
  assert.deepEqual(await refused(client()), await refused(server.client()));
  assert.deepEqual(
    await refused(client({ key: "00".repeat(32) })),
    await refused(server.client({ key: "00".repeat(32) })),
  );
  assert.equal((await refusal(client().records.delete(".."))).reason, "input_invalid");
  const silent = client({ timeoutMs: 20 }, (_, init) =>
    setTimeout(60_000, new Response(), { signal: init?.signal ?? undefined }),
  );
  assert.equal((await refusal(silent.query({}).page())).reason, "deadline_exceeded");
});

test("a call that a transport lacks says so", async () => {
  const lacking = {
    REST_UNMAPPED: [
      () => client().stub(v1.SchemaService).listIndexes({}),
      () => first(client().stub(v1.AppLayerService).watchClarifications({})),
    ],
    GRPC_UNMAPPED: [() => server.client().openApi()],
  };
  for (const [code, calls] of Object.entries(lacking)) {
    for (const call of calls) {
      const error = await refusal(call());
      assert.ok(error instanceof UnimplementedError);
      assert.deepEqual([error.code, error.status], [code, 501]);
    }
  }
  assert.equal((await client().openApi()).openapi, "3.1.0");
});

test("the REST entry point runs where nothing of Node.js can be had", () => {
  const refuseBuiltins = `export async function resolve(name, context, next) {
    const found = await next(name, context);
    if (found.url.startsWith("node:")) throw new Error("imported " + name);
    return found;
  }`;
  const program = (entry: string) => `
    (await import("node:module")).register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(refuseBuiltins)}`)});
    const { RestTransport, Telha } = await import("${entry}");
    const [url, key] = process.argv.slice(1);
    const telha = new Telha(new RestTransport({ url }), { key });
    const { id } = await telha.records.create({ labels: ["Edge"], properties: { bytes: Uint8Array.of(7) } });
    console.log((await telha.records.get(id)).properties.bytes[0]);`;
  const run = (entry: string) =>
    execFileSync(
      process.execPath,
      ["--input-type=module", "-e", program(entry), server.addresses.http, key],
      {
        cwd: PACKAGE,
        encoding: "utf8",
        stdio: "pipe",
      },
    );
  assert.equal(run("@telha/sdk/rest"), "7\n");
  assert.throws(() => run("@telha/sdk"), /imported /);
});
