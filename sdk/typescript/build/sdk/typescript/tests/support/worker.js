// A worker made of stubs, for tests that need a job done.
import { randomUUID } from "node:crypto";
import { encodeJson, v1 } from "@telha/sdk";
import { first } from "./helpers.js";
/** Workers serve every tenant, so each test has a format of its own. */
export function newFormat() {
    return randomUUID();
}
export async function lease(telha, audience, formats = []) {
    const workerId = "tester";
    const service = telha.with({ audience, workerId }).stub(v1.WorkerService);
    const job = await first(service.pollJobs({ workerId, formats }));
    const held = { jobId: job.jobId, leaseGeneration: job.leaseGeneration };
    return {
        service,
        workerId,
        held,
        submit: (result) => service.submitIngestionResult({ ...held, success: true, resultJson: encodeJson(result) }),
        fail: (failureReason) => service.submitIngestionResult({ ...held, failureReason, permanent: true }),
    };
}
