import assert from "node:assert/strict";
import { type Telha, v1 } from "@telha/sdk";
import { first, refusal } from "../support/helpers.js";

const story = async (telha: Telha, options = {}) =>
  (await telha.log(options).toArray()).map(({ actor, reason }) => `${actor}: ${reason}`);

export async function everyWriteSaysWhoAndWhy(telha: Telha) {
  const [id, by] = ["Person/ana", (reason: string) => ({ actor: "rui", reason })];
  const { txTime } = await telha.records.create(
    { id, labels: ["Person"], properties: { n: 1 } },
    by("create"),
  );
  await telha.with({ subject: "eva" }).records.patch(id, { n: 2 }, by("patch"));
  await telha.batch({ records: [{ labels: ["Team"] }] }, by("batch"));
  await (await telha.ingest({ name: "a.csv", format: "csv", content: "a,b\n1,2\n" }, by("load"))).finished();
  await telha.records.delete(id, by("delete"));

  assert.deepEqual(await story(telha), [
    "rui: delete",
    "rui: load",
    "rui: batch",
    "eva: patch",
    "rui: create",
  ]);
  assert.deepEqual(await story(telha, { id, actor: "rui", limit: 1 }), ["rui: delete"]);
  assert.deepEqual(await story(telha, { label: "Person", since: txTime, until: txTime }), ["rui: create"]);
  const [, patch] = await telha.records.history(id, { newestFirst: true, withChanges: true }).toArray();
  assert.deepEqual([patch?.actor, patch?.changes], ["eva", [{ path: "n", before: 1, after: 2 }]]);
  const { actor, reason, credential } = await first(telha.watch());
  assert.deepEqual([actor, reason, credential], ["rui", "create", "app:root-key"]);
}

export async function aReasonIsErased(telha: Telha) {
  const { txTime } = await telha.records.create({ labels: ["Person"] }, { actor: "rui", reason: "private" });
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  assert.equal(
    (await refusal(schema.eraseReason({ txTime: txTime.micros }))).reason,
    "confirmation_required",
  );
  await schema.eraseReason({ txTime: txTime.micros, confirm: true });
  assert.deepEqual(await story(telha), ["rui: "]);
}
