import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { connect, deriveKey, RestTransport, Telha, v1 } from "@telha/sdk";
import { refusal } from "../support/helpers.js";
import type { Server } from "../support/server.js";

export async function anAccessKeyReadsUntilItIsRevoked(telha: Telha, server: Server) {
  await telha.records.create({ id: "Person/ana", labels: ["Person"], properties: { n: 1 } });
  const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
  const expireTime = BigInt(Date.now() + 3_600_000) * 1000n;
  const { key, secret } = await schema.createAccessKey({ name: "bi", audience: "read", expireTime });
  assert.equal(key?.expireTime, expireTime);
  assert.deepEqual((await schema.listAccessKeys({})).keys, [key]);

  const overGrpc = connect({ address: server.addresses.socket, token: secret });
  const holders = [overGrpc, new Telha(new RestTransport({ url: server.addresses.http }), { token: secret })];
  for (const reader of [...holders, telha.with({ audience: "read" })]) {
    assert.deepEqual((await reader.records.get("Person/ana"))?.properties, { n: 1 });
    assert.equal((await refusal(reader.records.create({ labels: ["Person"] }))).reason, "scope_violation");
  }
  await schema.revokeAccessKey({ name: "bi" });
  for (const holder of holders) {
    assert.equal((await refusal(holder.records.get("Person/ana"))).reason, "token_invalid");
  }
  overGrpc.close();
}

export async function aTenantsKeyIsReplaced(telha: Telha, server: Server) {
  const [root, tenant] = [readFileSync(server.keyFile, "utf8"), randomUUID()];
  const signing = async (generation: number) =>
    telha.with({ tenant, key: await deriveKey(root, { tenant }, generation) });
  const [old, replaced] = [await signing(0), await signing(1)];
  await old.records.create({ id: "Person/ana", labels: ["Person"] });
  const schema = telha.with({ tenant, audience: "admin" }).stub(v1.SchemaService);
  await schema.setKeyGeneration({ audience: "app", generation: 1 });
  const { generations } = await schema.listKeyGenerations({});
  assert.equal(generations.find(({ audience }) => audience === "app")?.generation, 1);
  assert.equal((await refusal(old.records.get("Person/ana"))).reason, "token_invalid");
  assert.deepEqual((await replaced.records.get("Person/ana"))?.labels, ["Person"]);
}
