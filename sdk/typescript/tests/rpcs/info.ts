import assert from "node:assert/strict";
import { type Telha, v1 } from "@telha/sdk";

export async function serverDescribesItself(telha: Telha) {
  const info = telha.stub(v1.InfoService);
  assert.equal((await info.getServerInfo({})).protocolMajor, 1);
  assert.notEqual((await info.getCapabilities({})).capabilities.length, 0);
  assert.equal((await info.getAuthScheme({})).scheme, "Bearer");
}
