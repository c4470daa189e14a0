// A worker made of stubs, for tests that need a job done.

import { randomUUID } from "node:crypto";
import { type Audience, encodeJson, type Telha, v1 } from "@telha/sdk";
import { first } from "./helpers.js";

/** Workers serve every tenant, so each test has a format of its own. */
export function newFormat(): string {
  return randomUUID();
}

export async function lease(telha: Telha, audience: Audience, formats: string[] = []) {
  const workerId = "tester";
  const service = telha.with({ audience, workerId }).stub(v1.WorkerService);
  const job = await first(service.pollJobs({ workerId, formats }));
  const held = { jobId: job.jobId, leaseGeneration: job.leaseGeneration };
  return {
    service,
    workerId,
    held,
    submit: (result: object) =>
      service.submitIngestionResult({ ...held, success: true, resultJson: encodeJson(result) }),
    fail: (failureReason: string) =>
      service.submitIngestionResult({ ...held, failureReason, permanent: true }),
  };
}
