// The TypeScript SDK's driver. A line of input is a list of calls, and the next line makes them.

import { openAsBlob } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { connect, encodeJson, v1 } from "../../sdk/typescript/dist/index.js";

const tenant = process.argv[2];
const telha = connect({ tenant });
const app = telha.stub(v1.AppLayerService);
const schema = telha.with({ audience: "admin" }).stub(v1.SchemaService);
const admin = telha.with({ audience: "operator" }).stub(v1.AdminService);

async function count(rows) {
  let total = 0;
  for await (const row of rows) total += Number(row !== undefined);
  return total;
}

const driver = {
  batch: (batch) => telha.batch(batch).then(() => Object.values(batch).flat().length),
  create: (record) => telha.records.create(record).then(() => 1),
  patch: (id, properties) => telha.records.patch(id, properties).then(() => 1),
  delete: (id) => telha.records.delete(id).then(() => 1),
  get: async (id) => count([await telha.records.get(id)]),
  history: (id) => count(telha.records.history(id)),
  query: (body) => count(telha.query(body)),
  compare: (body) => count(telha.compare(body)),
  labels: async () => (await schema.describeLabels({})).labels.length,

  async jobs(kind) {
    let [total, cursor] = [0, undefined];
    do {
      const page = await app.listJobs({ kind, cursor });
      [total, cursor] = [total + page.jobs.length, page.nextCursor];
    } while (cursor);
    return total;
  },

  async watch(label) {
    let total = 0;
    for await (const { records, caughtUp } of telha.watch({ labels: [label] })) {
      total += records.length;
      if (caughtUp) return total;
    }
  },

  async ingest(path, name, format, options) {
    const upload = await telha.ingest({ name, format, options, content: await openAsBlob(path) });
    const { added = 0, changed = 0 } = (await upload.finished()).stats;
    return added + changed;
  },

  async provenance(id) {
    return (await app.getSourceText((await telha.records.get(id)).provenance[0])).text.length;
  },

  async manage(method, request) {
    const fields = Object.entries(request).map(([key, value]) => [
      key,
      /json/i.test(key) ? encodeJson(value) : value,
    ]);
    const { jobId } = await schema[method[0].toLowerCase() + method.slice(1)](Object.fromEntries(fields));
    while (jobId) {
      const { job } = await schema.getSchemaJob({ jobId });
      if (job.state === v1.JobState.SUCCEEDED) break;
      if (job.state > v1.JobState.SUCCEEDED) throw new Error(job.failureReason);
      await pause(5);
    }
    return 1;
  },

  backup: async () => Math.sign(await count(admin.backup({ tenantId: tenant, organizationId: "default" }))),
};

let calls = [];
for await (const line of createInterface(process.stdin)) {
  const message = JSON.parse(line);
  if (message === "go") {
    let total = 0;
    for (const [name, ...rest] of calls) total += await driver[name](...rest);
    console.log(total);
  } else {
    calls = message;
    console.log(calls.every(([name]) => name in driver));
  }
}
telha.close();
