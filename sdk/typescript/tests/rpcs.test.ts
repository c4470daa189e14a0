// Every method of the contract must answer a call on both transports. The calls are in rpcs/, a file for each
// area: each function that such a file exports is run with a client in a new tenant.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readdirSync } from "node:fs";
import { after, describe, test } from "node:test";
import { GrpcTransport, Telha, v1 } from "@telha/sdk";
import { observed } from "./support/helpers.js";
import { Server } from "./support/server.js";

type Scenario = (telha: Telha, server: Server) => Promise<void>;

const scenarios: [string, Scenario][] = [];
const areas = new URL("rpcs/", import.meta.url);
for (const file of readdirSync(areas)) {
  scenarios.push(...Object.entries((await import(new URL(file, areas).href)) as Record<string, Scenario>));
}

for (const kind of ["socket", "tcp"] as const) {
  describe(`over ${kind}`, async () => {
    const server = await Server.start();
    after(() => server.stop());
    const uncalled = new Set(v1.file_telha_v1_telha.services.flatMap((service) => service.methods));
    const grpc = new GrpcTransport({ address: server.addresses[kind], keyFile: server.keyFile });
    const transport = observed(grpc, (method) => uncalled.delete(method));

    for (const [name, scenario] of scenarios) {
      test(name, { timeout: 60_000 }, () => scenario(new Telha(transport, { tenant: randomUUID() }), server));
    }
    test("every method has answered", () => {
      assert.deepEqual(
        Array.from(uncalled, String),
        [],
        `add a call to tests/rpcs/: ${[...uncalled].join()}`,
      );
    });
  });
}
