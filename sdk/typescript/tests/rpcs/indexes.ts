import assert from "node:assert/strict";
import { type Telha, v1 } from "@telha/sdk";
import { refusal } from "../support/helpers.js";

export async function indexIsMadeAndDropped(telha: Telha) {
  await telha.records.create({ labels: ["Person"], properties: { age: 30 } });
  const index = { label: "Person", name: "by_age", fields: ["age"] };
  assert.equal((await refusal(telha.stub(v1.SchemaService).createIndex(index))).reason, "scope_violation");

  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  const { labels } = await schema.describeLabels({});
  assert.deepEqual(
    labels.map(({ name, count }) => [name, count]),
    [["Person", 1n]],
  );
  const names = async () => (await schema.listIndexes({})).indexes.map(({ name }) => name);
  await schema.createIndex(index);
  assert.deepEqual(await names(), ["by_age"]);
  await schema.dropIndex({ name: "by_age" });
  assert.deepEqual(await names(), []);
}

export async function uniqueIndexRefusesASecondHolder(telha: Telha) {
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  assert.ok((await schema.createIndex({ label: "Person", fields: ["email"], unique: true })).index?.ready);
  const record = { labels: ["Person"], properties: { email: "a" } };
  await telha.records.create(record);
  assert.equal((await refusal(telha.records.create(record))).reason, "unique_violation");
}
