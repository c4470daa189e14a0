// What the interceptor and the gRPC transport do for every call.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { create, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { connect, GrpcTransport, type Options, signToken, Telha, TelhaError, v1 } from "@telha/sdk";
import { collect, first, observed, refusal } from "./support/helpers.js";
import { Server } from "./support/server.js";
import { lease, newFormat } from "./support/worker.js";

const server = await Server.start();
after(() => server.stop());
const thing = { labels: ["Thing"] };

/** A client whose next `losses.left` replies are lost after the server has acted. */
function lossyClient(options: Options = {}) {
  const losses = { left: 0 };
  const inner = new GrpcTransport({ address: server.addresses.socket, keyFile: server.keyFile });
  const transport = observed(inner, () => {
    if (losses.left > 0 && losses.left--) throw new TelhaError("store_unavailable", "the reply was lost");
  });
  return { telha: new Telha(transport, { tenant: randomUUID(), ...options }), losses };
}

test("a write whose reply is lost happens once", async () => {
  const { telha, losses } = lossyClient({ attempts: 3 });
  losses.left = 2;
  const { id } = await telha.records.create(thing);
  losses.left = 3;
  const { reason, idempotencyKey } = await refusal(telha.records.create(thing));
  assert.equal(reason, "store_unavailable");
  const again = await telha.records.create(thing, { idempotencyKey });
  assert.deepEqual((await telha.query({}).toArray()).map(({ id }) => id).sort(), [id, again.id].sort());
});

test("only what the contract marks safe is repeated", async () => {
  const { telha, losses } = lossyClient();
  const app = telha.stub(v1.AppLayerService);
  losses.left = 1;
  const { jobId, sourceId, unchanged } = await telha.ingest({
    name: "a",
    format: newFormat(),
    content: "text",
  });
  assert.ok(unchanged, "the second attempt finds the first");
  losses.left = 1;
  assert.equal((await collect(app.getSourceContent({ sourceId }))).length, 1);
  losses.left = 1;
  await app.cancelJob({ jobId });

  losses.left = 1;
  assert.equal((await refusal(app.retryJob({ jobId }))).message, "the reply was lost");
  losses.left = 1;
  const readOnce = { name: "b", format: newFormat(), content: new Blob(["text"]).stream() };
  assert.equal((await refusal(telha.ingest(readOnce))).message, "the reply was lost");
});

test("a client rides out a restart of the server", async (context) => {
  const own = await Server.start();
  context.after(() => own.stop());
  const telha = own.client({ attempts: 20 });
  await telha.records.create(thing);
  await own.kill();

  const away = await refusal(telha.records.create(thing, { timeoutMs: 300 }));
  assert.ok(["store_unavailable", "deadline_exceeded"].includes(away.reason), away.reason);
  assert.match((await refusal(telha.with({ attempts: 1 }).query({}).page())).guidance ?? "", /telha serve/);
  await Promise.all([telha.records.create(thing), own.restart()]);
  assert.equal((await telha.query({}).toArray()).length, 2);
});

test("an upload that fails part-way stores nothing", async () => {
  const telha = server.client();
  const failure = new Error("the disk went away");
  for (const pauseMs of [0, 20]) {
    const controller = new AbortController();
    async function* content(end: () => void) {
      yield Buffer.from("the first half");
      await setTimeout(pauseMs);
      end();
    }
    const source = { name: "half", format: newFormat() };
    const broken = content(() => assert.fail(failure));
    await assert.rejects(telha.ingest({ ...source, content: broken }), failure);
    const abandoned = telha.ingest({ ...source, content: content(() => controller.abort()) }, controller);
    assert.equal((await refusal(abandoned)).reason, "cancelled");
  }
  async function* slow() {
    yield Buffer.alloc(3 << 20);
    await setTimeout(200);
  }
  const late = telha.ingest({ name: "late", format: newFormat(), content: slow() }, { timeoutMs: 100 });
  assert.equal((await refusal(late)).reason, "deadline_exceeded");
  const cut = Object.assign(new Blob(["all of it"]), { stream: () => new Blob(["all"]).stream() });
  const short = await refusal(telha.ingest({ name: "cut", format: newFormat(), content: cut }));
  assert.match(short.message, /after 3 of its declared 9 bytes/);
  await setTimeout(300);
  await telha.ingest({ name: "whole", format: newFormat(), content: "all of it" });
  const { sources } = await telha.stub(v1.AppLayerService).listSources({});
  assert.deepEqual(
    sources.map(({ name }) => name),
    ["whole"],
  );
});

test("a stream ends at its deadline, its signal, or the end of the loop", async () => {
  const telha = server.client();
  const [format, workerId] = [newFormat(), "leaver"];
  const poll = telha.with({ audience: "worker", workerId }).stub(v1.WorkerService).pollJobs;
  const request = { workerId, formats: [format], maxInFlight: 5 };
  assert.equal((await refusal(first(poll(request, { timeoutMs: 50 })))).reason, "deadline_exceeded");
  assert.equal(
    (await refusal(first(poll(request, { signal: AbortSignal.timeout(50) })))).reason,
    "cancelled",
  );

  await telha.ingest({ name: "one", format, content: "1" });
  await first(poll(request));
  const { jobId } = await telha.ingest({ name: "two", format, content: "2" });
  assert.equal((await lease(telha, "worker", [format])).held.jobId, jobId);
});

test("500 calls at once are all answered", async () => {
  const telha = server.client();
  const { id } = await telha.records.create(thing);
  const found = await Promise.all(Array.from({ length: 500 }, () => telha.records.get(id)));
  assert.ok(found.every((record) => record?.id === id));
});

test("a client sees only its own tenant, by key or by token", async () => {
  const acme = server.client({ tenant: "acme" });
  const { id } = await acme.records.create(thing);
  assert.equal(await acme.with({ tenant: "other" }).records.get(id), undefined);

  const key = readFileSync(server.keyFile, "utf8");
  const address = server.addresses.tcp;
  const holder = connect({ address, token: await signToken(key, { tenant: "acme" }) });
  assert.equal((await holder.records.get(id))?.id, id);
  assert.throws(() => holder.with({ tenant: "other" }), /a token already says who is calling/);

  const stale = connect({ address, token: () => signToken(key, {}, new Date(0)) });
  const error = await refusal(stale.records.get(id, { requestId: "mine" }));
  assert.deepEqual([error.reason, error.status, error.requestId], ["token_expired", 401, "mine"]);
  holder.close();
  assert.equal((await refusal(holder.records.get(id))).message, "the client is closed");
});

test("tokens leave this machine only under TLS", async (context) => {
  for (const address of [
    "http://telha.invalid:1",
    "http://127.0.0.1.invalid:1",
    "127.0.0.1:1",
    "/tmp/socket",
  ]) {
    assert.throws(() => connect({ address }), { reason: "input_invalid" });
  }
  const [cert, key] = [join(server.home, "cert.pem"), join(server.home, "key.pem")];
  const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost";
  const names = ["-addext", "subjectAltName=DNS:localhost"];
  execFileSync("openssl", [...request.split(" "), ...names, "-out", cert, "-keyout", key], { stdio: "pipe" });
  const secure = await Server.start({ TELHA_TLS_CERT: cert, TELHA_TLS_KEY: key });
  context.after(() => secure.stop());

  const address = secure.addresses.tcp.replace("127.0.0.1", "localhost");
  await secure.client({ address, caFile: cert }).records.create(thing);
  const doubting = secure.client({ address, attempts: 1 });
  assert.match((await refusal(doubting.records.create(thing))).message, /certificate/);
});

test("another major version says which side to update, and a missing method is unmapped", async (context) => {
  let protocolMajor = 2;
  const other = new grpc.Server();
  context.after(() => other.forceShutdown());
  const same = (bytes: Buffer) => bytes;
  const answer: grpc.handleUnaryCall<Buffer, Buffer> = (_, reply) =>
    reply(null, Buffer.from(toBinary(v1.ServerInfoSchema, create(v1.ServerInfoSchema, { protocolMajor }))));
  other.register("/telha.v1.InfoService/GetServerInfo", answer, same, same, "unary");
  const address = `unix://${server.home}/other.sock`;
  await new Promise((bound) => other.bindAsync(address, grpc.ServerCredentials.createInsecure(), bound));

  const attempt = () => refusal(server.client({ address }).records.get("Thing/one"));
  assert.equal((await attempt()).guidance, "Update @telha/sdk.");
  protocolMajor = 0;
  assert.equal((await attempt()).guidance, "Update the server.");
  protocolMajor = 1;
  const { name, code, status, guidance } = await attempt();
  assert.deepEqual([name, code, status, guidance], ["UnimplementedError", "GRPC_UNMAPPED", 501, undefined]);
});
