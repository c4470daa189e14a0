import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { type Telha, v1 } from "@telha/sdk";
import { collect, refusal } from "../support/helpers.js";

const label = "Person";
const json = (value: unknown) => new TextEncoder().encode(JSON.stringify(value));
const everyone = async (telha: Telha) => (await collect(telha.query({}))).map(({ properties }) => properties);

async function succeeded(read: () => Promise<{ job?: v1.Job | undefined }>): Promise<v1.Job> {
  for (;;) {
    const { job } = await read();
    assert.ok(job && job.state !== v1.JobState.FAILED, job?.failureReason);
    if (job.state === v1.JobState.SUCCEEDED) return job;
    await setTimeout(10);
  }
}

async function done(telha: Telha, reply: Promise<{ jobId: string }>): Promise<v1.Job> {
  const { jobId } = await reply;
  return succeeded(() => telha.stub(v1.SchemaService).getSchemaJob({ jobId }));
}

export async function policyRefusesAWriteUntilItIsLifted(telha: Telha) {
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  assert.ok((await schema.getSchemaCapabilities({})).methods.includes("SetPolicy"));
  await schema.setPolicy({ label, jsonSchema: json({ required: ["name"] }) });
  assert.deepEqual((await schema.listPolicies({})).policies, [(await schema.getPolicy({ label })).policy]);
  const { reason, pointer } = await refusal(telha.records.create({ labels: [label], properties: {} }));
  assert.deepEqual([reason, pointer], ["policy_violation", "/name"]);
  await schema.deletePolicy({ label });
  await telha.records.create({ labels: [label], properties: {} });
}

export async function recordsAreCheckedRemediatedAndMigrated(telha: Telha) {
  await telha.records.create({ labels: [label], properties: {} });
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  await schema.setPolicy({ label, jsonSchema: json({ required: ["name"] }) });
  const { statsJson } = await done(telha, schema.checkCompliance({ label }));
  assert.match(new TextDecoder().decode(statsJson), /"failing":1/);
  await done(
    telha,
    schema.remediate({ label, stepsJson: json([{ setDefault: { path: "name", value: "?" } }]) }),
  );
  const stepsJson = json([{ rename: { from: "name", to: "alias" } }]);
  await done(telha, schema.migrateSchema({ label, jsonSchema: json({}), stepsJson }));
  assert.deepEqual(await everyone(telha), [{ alias: "?" }]);
}

export async function recordAndThenItsSourceAreErased(telha: Telha) {
  const options = { label, key: ["key"] };
  const { sourceId } = await done(
    telha,
    telha.ingest({ name: "people", format: "csv", content: "key\nana\nbo\n", options }),
  );
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  await schema.eraseRecord({ id: "Person/ana", confirm: true });
  assert.deepEqual(await everyone(telha), [{ key: "bo" }]);
  await done(telha, schema.eraseSource({ sourceId, confirm: true }));
  assert.deepEqual(await everyone(telha), []);
}

export async function tenantThatIsNotAheadOfTheClockNeedsNoRepair(telha: Telha) {
  const request = { tenantId: randomUUID(), organizationId: "default", confirm: true };
  const admin = telha.with({ audience: "operator", workerId: "ana" }).stub(v1.AdminService);
  assert.equal((await refusal(admin.repairClock(request))).reason, "not_found");
  await telha.with({ tenant: request.tenantId }).records.create({ labels: [label], properties: {} });
  assert.equal((await admin.repairClock(request)).jobId, "");
}

export async function tenantIsLimitedAndThenDeleted(telha: Telha) {
  const tenant = { tenantId: randomUUID(), organizationId: "default" };
  const app = telha.with({ tenant: tenant.tenantId });
  const admin = telha.with({ audience: "operator", workerId: "ana" }).stub(v1.AdminService);
  await admin.setQuota({ ...tenant, maxRecords: 1n });
  await app.records.create({ labels: [label], properties: {} });
  const { quota } = await refusal(app.records.create({ labels: [label], properties: {} }));
  assert.deepEqual([quota?.dimension, Number(quota?.limit)], ["records", 1]);

  const { jobId } = await admin.deleteTenant({ ...tenant, confirm: true });
  await succeeded(() => admin.getAdminJob({ jobId }));
  assert.equal((await admin.getQuota(tenant)).usage?.records, 0n);
  const event = (await admin.listEvents({ limit: 10_000 })).events.find((event) => event.jobId === jobId);
  assert.deepEqual([event?.kind, event?.actor], ["tenant_deleted", "operator:ana"]);
}

export async function appendOnlyRecordIsNotDeleted(telha: Telha) {
  await telha.with({ audience: "admin" }).stub(v1.SchemaService).setPolicy({ label, appendOnly: true });
  const { id } = await telha.records.create({ labels: [label] });
  assert.equal((await refusal(telha.records.delete(id))).reason, "policy_violation");
}
