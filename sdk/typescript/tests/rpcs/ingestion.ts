import assert from "node:assert/strict";
import { JobError, type Telha, v1 } from "@telha/sdk";
import { collect, first, refusal } from "../support/helpers.js";
import { lease, newFormat } from "../support/worker.js";

const joined = async (pieces: AsyncIterable<{ content: Uint8Array }>) =>
  Buffer.concat((await collect(pieces)).map(({ content }) => content)).toString();

export async function sourceIsIngestedReadAndDeleted(telha: Telha) {
  const app = telha.stub(v1.AppLayerService);
  const [format, content] = [newFormat(), "Inês works here. ".repeat(40_000)];
  const { jobId, sourceId, ...upload } = await telha.ingest({ name: "notes", format, content });

  const { service, workerId, held, submit } = await lease(telha, "worker", [format]);
  assert.equal(await joined(service.fetchContent(held)), content);
  assert.deepEqual((await service.heartbeat({ workerId, jobIds: [jobId] })).extended, [jobId]);
  const spans = [{ start: 0, end: 5, locator: { page: 1 } }];
  await submit({
    text: "Inês works here.",
    spans,
    nodes: [{ id: "Person/ines", labels: ["Person"], spans: [0] }],
  });

  const { txTime, stats } = await upload.finished();
  assert.equal(stats.added, 1);
  const [passage] = (await telha.records.get("Person/ines", { atTxTime: txTime }))?.provenance ?? [];
  assert.deepEqual(passage, { sourceId, sourceVersion: 1n, start: 0n, end: 5n, locator: { page: 1 } });
  assert.equal((await app.getSourceText(passage)).text, "Inês");
  assert.equal(await joined(app.getSourceContent({ sourceId })), content);
  assert.deepEqual(
    (await app.listSources({})).sources.map(({ name }) => name),
    ["notes"],
  );
  assert.ok((await telha.ingest({ name: "notes", format, content: new Blob([content]) })).unchanged);

  assert.equal((await refusal(app.deleteSource({ sourceId }))).reason, "confirmation_required");
  assert.notEqual((await app.deleteSource({ sourceId, confirm: true })).jobId, jobId);
}

export async function releaseIsPreviewedRefusedAndConfirmed(telha: Telha) {
  const load = (content: string, options: object) =>
    telha.ingest({ name: "staff", format: "csv", content, options });
  await (await load("id,pay\n1,10\n2,20\n", { key: "id", asOf: new Date("2020-01-01") })).finished();
  const cutOff = "id,pay\n1,1";

  const { preview, remembered } = await load(cutOff, { asOf: "now", dryRun: true });
  assert.deepEqual([preview?.changed, preview?.withdrawn, remembered], [1, 1, { key: "id" }]);
  const refused = await load(cutOff, { asOf: "now" });
  assert.equal((await refusal(refused.finished())).reason, "confirmation_required");
  assert.ok(await telha.records.get("staff/2"));
  const { stats } = await (await load(cutOff, { asOf: "now", confirm: true })).finished();
  assert.equal(stats.withdrawn, 1);

  await telha.records.delete("staff/1", { validTime: { start: "2020-01-01" }, sourceTime: "2021-01-01" });
  const knownOn = (atSourceTime: string) =>
    telha.records.get("staff/1", { atValidTime: "2020-06-01", atSourceTime });
  assert.deepEqual(
    [Boolean(await knownOn("2020-06-01")), Boolean(await knownOn("2021-06-01"))],
    [true, false],
  );
}

export async function failedJobIsRetriedCancelledAndCleared(telha: Telha) {
  const app = telha.stub(v1.AppLayerService);
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  const format = newFormat();
  const { jobId, ...upload } = await telha.ingest({ name: "broken", format, content: "?" });
  const fail = async () => (await lease(telha, "worker", [format])).fail("unreadable");

  await fail();
  const error = await refusal(upload.finished());
  assert.ok(error instanceof JobError);
  assert.deepEqual([error.jobId, error.message], [jobId, "the job failed: unreadable"]);
  assert.deepEqual(
    (await app.listJobs({ state: v1.JobState.FAILED })).jobs.map(({ id }) => id),
    [jobId],
  );

  assert.equal((await app.retryJob({ jobId })).job?.state, v1.JobState.QUEUED);
  assert.equal((await refusal(upload.finished({ timeoutMs: 50 }))).reason, "deadline_exceeded");
  await app.cancelJob({ jobId });
  assert.equal((await schema.getSchemaJob({ jobId })).job?.state, v1.JobState.CANCELLED);
  assert.equal((await refusal(upload.finished())).reason, "cancelled");

  await app.retryJob({ jobId });
  await fail();
  assert.equal((await schema.countDeadLetters({})).count, 1n);
  assert.equal((await first(schema.streamDeadLetters({}))).deadLetter?.reason, "unreadable");
  assert.equal((await schema.clearDeadLetters({ confirm: true })).cleared, 1n);
}

export async function questionIsAskedAndAnswered(telha: Telha) {
  const app = telha.stub(v1.AppLayerService);
  const format = newFormat();
  const upload = await telha.ingest({
    name: "dates",
    format,
    content: "1/2/2020",
    options: { clarify: true },
  });
  const options = ["2020-01-02", "2020-02-01"].map((start) => ({ label: start, validTimes: [{ start }] }));
  await (
    await lease(telha, "worker", [format])
  ).submit({
    nodes: [{ id: "Event/one", labels: ["Event"], validTime: { start: "2020-01-02" } }],
    ambiguities: [{ question: "Which day?", nodes: [0], options, ranking: ["ana"] }],
  });
  await upload.finished();

  const { clarification } = await first(app.watchClarifications({}), (change) => change.clarification);
  assert.equal(clarification?.question, "Which day?");
  const bot = await lease(telha, "clarify");
  await bot.service.submitClarification(bot.held);
  assert.equal((await app.listClarifications({})).clarifications[0]?.state, v1.ClarificationState.OPEN);
  await app.respondToClarification({ id: clarification.id, option: 1 });
  assert.equal(String((await telha.records.get("Event/one"))?.validTime.start), "2020-02-01T00:00:00Z");
}

export async function connectorPushesAndRemoves(telha: Telha) {
  const app = telha.stub(v1.AppLayerService);
  const { jobId } = await app.runConnector({ name: "tester" });
  const { service, held, submit } = await lease(telha, "connector");
  const source = { ...held, sourceName: "a.txt" };
  await service.pushSource([{ ...source, format: newFormat() }, { content: Buffer.from("hello") }]);
  assert.equal((await app.listSources({})).sources[0]?.connector, "tester");
  assert.notEqual((await service.removeSource(source)).jobId, "");
  await submit({ v: 1, sync: true });
  assert.equal((await app.getJob({ jobId })).job?.state, v1.JobState.SUCCEEDED);
}
