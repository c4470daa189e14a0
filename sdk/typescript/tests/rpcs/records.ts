import assert from "node:assert/strict";
import { Instant, type Telha, type Time } from "@telha/sdk";
import { refusal } from "../support/helpers.js";

export async function recordKeepsBothOfItsTimelines(telha: Telha) {
  const id = "Person/ana";
  const created = await telha.records.create({
    id,
    labels: ["Person"],
    properties: { name: "Ana", salary: 6000 },
    validTime: { start: new Date("2020-01-01") },
  });
  const year = { start: Instant.from("2021-01-01"), end: Instant.from("2022-01-01") };
  const raised = await telha.records.patch(id, { salary: 6500 }, { validTime: year });
  assert.deepEqual([raised.id, raised.properties], [created.id, { name: "Ana", salary: 6500 }]);
  await telha.records.delete(id, { validTime: { start: "2024-01-01" }, expectedTxTime: raised.lastTxTime });

  const salary = async (atValidTime: Time, atTxTime?: Time) =>
    (await telha.records.get(id, { atValidTime, atTxTime }))?.properties.salary;
  assert.equal(await salary("2021-06-01"), 6500);
  assert.equal(await salary("2021-06-01", created.txTime), 6000);
  assert.equal(await salary("2025-01-01"), undefined);
  assert.deepEqual((await telha.records.get(id, { atValidTime: "2021-06-01" }))?.validTime, year);

  const stale = { validTime: year, expectedTxTime: created.txTime };
  assert.equal((await refusal(telha.records.update(id, { name: "Anna" }, stale))).reason, "version_conflict");
  assert.deepEqual((await telha.records.update(id, { name: "Anna" }, { validTime: year })).properties, {
    name: "Anna",
  });
  const history = await telha.records.history(id).toArray();
  assert.deepEqual(
    history.map((version) => version.deleted),
    [false, false, true, false],
  );
}

export async function batchIsWalkedAndAggregated(telha: Telha) {
  const { recordIds, relationshipIds } = await telha.batch({
    records: [
      { id: "Company/acme", labels: ["Company"] },
      { id: "Person/ana", labels: ["Person"], properties: { age: 30 } },
      { id: "Person/rui", labels: ["Person"], properties: { age: 40 } },
    ],
    relationships: [
      { type: "WORKS_AT", fromId: "Person/ana", toId: "Company/acme", properties: { role: "CTO" } },
    ],
  });
  const [acme, ana] = recordIds;

  const expand = [{ type: "KNOWS" }, { type: "WORKS_AT", edges: true }];
  const people = await telha.query({ find: "Person", orderBy: [{ field: "age" }], expand }).toArray();
  const reached = people.map(({ related }) =>
    related?.map(({ records }) => records.map(({ id, hops }) => [id, hops])),
  );
  assert.deepEqual(reached, [
    [[], [[acme, 1]]],
    [[], []],
  ]);

  const edges = await telha.query({ of: "relationships", find: "WORKS_AT" }).toArray();
  assert.deepEqual(
    edges.map(({ id, fromId, toId }) => [id, fromId, toId]),
    [[relationshipIds[0], ana, acme]],
  );
  assert.deepEqual(people[0]?.related?.[1]?.relationships, edges);
  assert.deepEqual(
    await telha.records.history(relationshipIds.join()).toArray(),
    edges.map((edge) => ({ ...edge, actor: "", reason: "", credential: "app:root-key" })),
  );

  const aggregate = { metrics: { people: { $count: {} }, age: { $avg: "age" } } };
  assert.deepEqual(await telha.query({ find: "Person", aggregate }).toArray(), [{ people: 2, age: 35 }]);
}

export async function pastIsReadAndCompared(telha: Telha) {
  const person = (id: string) => ({
    id,
    labels: ["Person"],
    properties: { age: 1, photo: Uint8Array.of(7) },
  });
  const before = await telha.batch({ records: [person("Person/stays"), person("Person/goes")] });
  const after = await telha.batch({
    records: [person("Person/comes")],
    updates: [{ id: "Person/stays", properties: { age: 2n ** 60n + 1n }, patch: true }],
    deletes: [{ id: "Person/goes" }],
  });
  const then = await telha.snapshot({ find: "Person", atTxTime: before.txTime }).toArray();
  assert.deepEqual(then.map(({ id }) => id).sort(), before.recordIds.toSorted());

  const sides = { baseline: { atTxTime: before.txTime }, comparison: { atTxTime: after.txTime } };
  const differences = await telha.compare(sides).toArray();
  assert.deepEqual(
    differences.map(({ kind }) => kind),
    ["added", "removed", "modified"],
  );
  const [added, , modified] = differences;
  assert.deepEqual(added?.after, await telha.records.get("Person/comes"));
  assert.ok(modified?.kind === "modified");
  assert.deepEqual(modified.changes, [{ path: "age", before: 1, after: 2n ** 60n + 1n }]);
}

export async function vectorsAreStoredAndSearched(telha: Telha) {
  const { id } = await telha.records.create({ labels: ["Place"], vectors: { at: Float32Array.of(1, 0) } });
  const north = await telha.records.create({ labels: ["Place"], vectors: { at: [0.1, 1] } });
  await telha.records.patch(id, {}, { vectors: { other: [1, 2, 3] } });

  const vector = { name: "at", near: Float32Array.of(1, 0) };
  const [best, next] = await telha.query({ find: "Place", vector, withVectors: true }).toArray();
  assert.deepEqual([best?.id, best?.score, best?.vectors], [id, 1, { at: [1, 0], other: [1, 2, 3] }]);
  assert.deepEqual([next?.id, next?.vectors], [north.id, { at: [Math.fround(0.1), 1] }]);
}

export async function ingestedTextIsSearched(telha: Telha) {
  await (
    await telha.ingest({ name: "notes", format: "text", content: "The kiln is fired on Tuesdays." })
  ).finished();
  const [best] = await telha.query<{ text: string }>({ text: { query: "kiln" }, limit: 1 }).toArray();
  assert.ok(best?.score && best.properties.text.includes("Tuesdays"));
}

export async function patchKeepsLaterChanges(telha: Telha) {
  const from = (start: string) => ({ validTime: { start } });
  const { id } = await telha.records.create({
    labels: ["Policy"],
    properties: { n: 1 },
    ...from("1960-01-01"),
  });
  assert.equal((await telha.records.patch(id, { n: 3 }, from("1960-06-01"))).stops, undefined);
  const stops = [{ id, property: "n", stopTime: Instant.from("1960-06-01") }];
  assert.deepEqual((await telha.records.patch(id, { n: 2 }, from("1960-03-01"))).stops, stops);
  const update = { id, properties: { n: 4 }, patch: true, ...from("1960-03-01") };
  assert.deepEqual((await telha.batch({ updates: [update] })).stops, stops);
  assert.deepEqual((await telha.records.get(id))?.properties, { n: 3 });
  await telha.records.patch(id, { n: 5 }, { ...from("1960-03-01"), overwriteLater: true });
  assert.deepEqual((await telha.records.get(id))?.properties, { n: 5 });
}

export async function batchExpectsIncrementsAndReturns(telha: Telha) {
  const { id, txTime } = await telha.records.create({ labels: ["Counter"] });
  assert.deepEqual((await telha.records.patch(id, {}, { increments: { n: 1 } })).properties, { n: 1 });
  const stale = telha.batch({ expect: [{ id, expectedTxTime: txTime }] });
  assert.equal((await refusal(stale)).reason, "version_conflict");
  const { written } = await telha.batch({
    expect: [{ id: "Invoice/1", absent: true }],
    records: [{ id: "Invoice/1", labels: ["Invoice"] }],
    updates: [{ id, patch: true, increments: { n: 1 } }],
    deletes: [{ id: "Invoice/1" }],
    returnWritten: true,
  });
  assert.deepEqual([written?.updates[0]?.properties, written?.records[0]?.deleted], [{ n: 2 }, true]);
}
