import assert from "node:assert/strict";
import type { Telha } from "@telha/sdk";
import { refusal } from "../support/helpers.js";

export async function commitsAreUndone(telha: Telha) {
  const id = "Policy/1";
  const first = await telha.records.create({ id, labels: ["Policy"], properties: { premium: 100 } });
  const wrong = await telha.records.patch(id, { premium: 1000 });
  const later = await telha.records.patch(id, { premium: 110, holder: "Ana" });

  const { conflicts } = await telha.revert({ txTime: wrong.txTime });
  assert.deepEqual(
    conflicts.map(({ id, properties, txTime }) => [id, properties, txTime]),
    [[first.id, ["premium"], later.txTime]],
  );
  assert.equal(
    (await refusal(telha.revert({ txTime: wrong.txTime, confirm: true }))).reason,
    "state_conflict",
  );

  const preview = await telha.revert({ to: first.txTime, labels: ["Policy"] });
  assert.deepEqual([preview.txTime, preview.records], [undefined, 1]);
  assert.deepEqual(preview.differences.at(-1)?.after?.properties, { premium: 100 });
  const done = await telha.revert({ to: first.txTime, confirm: true }, { actor: "ana", reason: "a typo" });
  const record = await telha.records.get(id);
  assert.deepEqual([record?.properties, record?.txTime], [{ premium: 100 }, done.txTime]);
  const [last] = await telha.log({ limit: 1 }).toArray();
  assert.deepEqual([last?.txTime, last?.actor, last?.reason], [done.txTime, "ana", "a typo"]);
}
