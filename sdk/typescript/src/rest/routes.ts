// Where REST serves each method that it has, and how a request is laid out there.

import type { DescMethod, Message } from "@bufbuild/protobuf";
import { invalid, UnimplementedError } from "../errors.js";
import { AppLayerService, SchemaService } from "../gen/telha/v1/telha_pb.js";
import { decodeJson, encodeJson, Verbatim } from "../json.js";
import { Instant } from "../time.js";
import { type Form, formOf, messageOf } from "./forms.js";

export interface HttpCall {
  verb: string;
  /** With its parameters. */
  path: string;
  body?: Uint8Array | ReadableStream<Uint8Array>;
  idempotencyKey?: string;
}

/** Where the fields go that the path does not hold: in a JSON object, as the whole body, or in the URL. */
type Place = "object" | "text" | "parameters";

const app = AppLayerService.method;
const ROUTES = new Map<DescMethod, [verb: string, path: string, rest: Place]>([
  [app.createRecords, ["POST", "records", "object"]],
  [app.updateRecord, ["PUT", "records/{id}", "object"]],
  [app.deleteRecord, ["DELETE", "records/{id}", "parameters"]],
  [app.getHistory, ["GET", "records/{id}/history", "parameters"]],
  [app.listCommits, ["GET", "commits", "parameters"]],
  [app.batchWrite, ["POST", "batch", "object"]],
  [app.revert, ["POST", "revert", "object"]],
  [app.query, ["POST", "query", "text"]],
  [app.snapshot, ["POST", "snapshot", "text"]],
  [app.compare, ["POST", "compare", "text"]],
  [app.ingest, ["POST", "sources", "parameters"]],
  [app.listSources, ["GET", "sources", "parameters"]],
  [app.getSourceText, ["GET", "sources/{sourceId}/text", "parameters"]],
  [app.deleteSource, ["DELETE", "sources/{sourceId}", "parameters"]],
  [app.listJobs, ["GET", "jobs", "parameters"]],
  [app.getJob, ["GET", "jobs/{jobId}", "parameters"]],
  [app.retryJob, ["POST", "jobs/{jobId}/retry", "parameters"]],
  [app.cancelJob, ["POST", "jobs/{jobId}/cancel", "parameters"]],
  [SchemaService.method.describeLabels, ["GET", "labels", "parameters"]],
  [SchemaService.method.createAccessKey, ["POST", "access-keys", "object"]],
  [SchemaService.method.listAccessKeys, ["GET", "access-keys", "parameters"]],
  [SchemaService.method.revokeAccessKey, ["DELETE", "access-keys/{name}", "parameters"]],
  [SchemaService.method.listKeyGenerations, ["GET", "key-generations", "parameters"]],
  [SchemaService.method.setKeyGeneration, ["PUT", "key-generations/{audience}", "object"]],
]);

export function unmapped(method: DescMethod): UnimplementedError {
  return new UnimplementedError("REST_UNMAPPED", `REST has no ${method.name}`, {
    guidance: "Use GrpcTransport.",
  });
}

export function httpCall(method: DescMethod, request: Message): HttpCall {
  const [verb, template, place] = ROUTES.get(method) ?? [];
  if (verb === undefined || template === undefined) throw unmapped(method);
  const { idempotencyKey, ...form } = formOf(method.input, request);
  const path = template.replace(/{(\w+)}/, (_, key: string) => {
    const id = (form[key] ?? "") as string;
    form[key] = undefined;
    // A URL would take these for a way to another path.
    if (/^\.{0,2}$/.test(id)) throw invalid(`${JSON.stringify(id)} is not an id`);
    return encodeURIComponent(id);
  });
  const call = { verb, path, idempotencyKey: idempotencyKey as string | undefined };
  if (place === "object") return { ...call, body: encodeJson(form) };
  if (place === "text") return { ...call, body: (Object.values(form)[0] as Verbatim | undefined)?.bytes };
  const { coordinate, ...rest } = form;
  const times = coordinate instanceof Verbatim ? (decodeJson(coordinate.bytes) as Form) : {};
  return { ...call, path: `${path}?${String(new URLSearchParams(parameters({ ...rest, ...times })))}` };
}

/** A span takes two, such as `validTime.start` and `validTime.end`. */
function parameters(form: Form, prefix = ""): [string, string][] {
  return Object.entries(form).flatMap(([key, value]): [string, string][] => {
    if (value === undefined || value instanceof Uint8Array) return [];
    if (value instanceof Verbatim) return [[key, String(value)]];
    if (typeof value === "object" && !(value instanceof Instant)) return parameters(value as Form, `${key}.`);
    return [[prefix + key, (value as Instant | string | bigint).toString()]];
  });
}

export function replyOf(method: DescMethod, body: Uint8Array): Message {
  if (method === app.compare) return Object.assign(messageOf(method.output, {}), { deltaJson: body });
  const form = decodeJson(body) as Form;
  return messageOf(method.output, method === app.snapshot ? { result: form } : form);
}
