import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { type Telha, v1 } from "@telha/sdk";
import { collect, first, refusal } from "../support/helpers.js";
import { Server } from "../support/server.js";

const create = (telha: Telha, label: string, n: number) =>
  telha.records.create({ labels: [label], properties: { n } });
const operator = (telha: Telha) =>
  telha.with({ audience: "operator", workerId: "tester" }).stub(v1.AdminService);

export async function changesComeInOrderFromATimeOrAPosition(telha: Telha) {
  const { id, txTime } = await create(telha, "Person", 1);
  await create(telha, "Place", 2);
  await create(telha, "Person", 3);
  const change = await first(telha.watch());
  assert.deepEqual([change.records[0]?.id, change.txTime], [id, txTime]);
  for (const start of [{ after: txTime }, { afterPosition: change.position }]) {
    const { records, caughtUp } = await first(telha.watch({ labels: ["Person"], ...start }));
    assert.deepEqual([records[0]?.properties, caughtUp], [{ n: 3 }, true]);
  }
  assert.equal((await refusal(first(telha.watch({ afterPosition: "elsewhere" })))).reason, "cursor_invalid");
}

export async function watchResumesAfterACrash() {
  const server = await Server.start();
  try {
    const [telha, seen] = [server.client(), [] as unknown[]];
    await create(telha, "Person", 0);
    for await (const { records } of telha.watch()) {
      if (records.length === 0) continue;
      if (seen.push(...records.map(({ properties }) => properties.n)) === 3) break;
      await server.restart();
      await create(telha, "Person", seen.length);
    }
    assert.deepEqual(seen, [0, 1, 2]);
  } finally {
    await server.stop();
  }
}

export async function operatorLooksAtTheServerAndBacksATenantUp(telha: Telha) {
  const [admin, tenantId] = [operator(telha), randomUUID()];
  await create(telha.with({ tenant: tenantId }), "Person", 1);
  assert.ok((await admin.getStatus({})).tenantCount > 0n);
  const { tenants } = await admin.listTenants({ limit: 10_000 });
  assert.equal(tenants.find((tenant) => tenant.tenantId === tenantId)?.usage?.records, 1n);

  const { position } = await admin.listEvents({ newest: true, limit: 1 });
  const pieces = await collect(admin.backup({ tenantId, organizationId: "default" }));
  assert.match(new TextDecoder().decode(pieces[0]?.content), /^telha backup/);
  const { event } = await first(admin.watchEvents({ afterPosition: position }));
  assert.deepEqual([event?.kind, event?.tenantId], ["backup_finished", tenantId]);
  assert.match(new TextDecoder().decode((await admin.exportDiagnostics({})).reportJson), /"healthy":true/);
}

export async function operatorSeesATenantsCalls(telha: Telha) {
  const [admin, tenantId] = [operator(telha), randomUUID()];
  const [traffic, calls] = [
    admin.watchTraffic({}),
    admin.monitorCalls({ tenantId, organizationId: "default" }),
  ];
  await Promise.all([traffic.next(), calls.next()]);
  await create(telha.with({ tenant: tenantId }), "Person", 1);
  assert.match((await first(calls)).calls[0]?.method ?? "", /CreateRecords$/);
  await first(traffic, ({ tenants }) => tenants.some((tenant) => tenant.tenantId === tenantId));
}

export async function settingsAreExportedAndImportedAgain(telha: Telha) {
  const admin = operator(telha);
  const { toml } = await admin.exportConfiguration({});
  assert.match(toml, /max_deadline/);
  const { change } = await admin.importConfiguration({ toml });
  assert.deepEqual([change?.applied, change?.needsRestart, change?.rootKeyCount], [[], [], 1]);
  assert.deepEqual((await admin.reloadConfiguration({})).change, change);
}
