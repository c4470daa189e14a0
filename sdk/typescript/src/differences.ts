// A comparison's page. It arrives as JSON, so its records are in their JSON form and not the wire's.

import type * as v1 from "./gen/telha/v1/telha_pb.js";
import { decodeJson, type JsonObject, type Properties, restoreBytes } from "./json.js";
import type { Page } from "./results.js";
import { instantOf, type Span } from "./time.js";
import type { PropertyChange, Version } from "./versions.js";

export type Difference<V> =
  | { kind: "added"; id: string; before?: undefined; after: V }
  | { kind: "removed"; id: string; before: V; after?: undefined }
  | ({ kind: "modified" } & Modified<V, Span>);

interface Modified<V, S> {
  id: string;
  before: V;
  after: V;
  changes: PropertyChange[];
  /** There were too many changes to list. `before` and `after` are whole. */
  changesTruncated?: boolean;
  /** With `duringValidTime`: the span that differs. */
  validTime?: S;
}

interface SpanForm {
  start: string;
  end?: string | null;
}

interface VersionForm {
  id: string;
  properties: Properties;
  bytesProperties?: string[];
  validTime: SpanForm;
  txTime: string;
  lastTxTime: string;
  sourceTime?: string | null;
  provenance?: {
    sourceId: string;
    sourceVersion: number;
    start: number;
    end: number;
    locator?: JsonObject;
  }[];
}

interface DeltaForm {
  added: VersionForm[];
  removed: VersionForm[];
  modified: Modified<VersionForm, SpanForm>[];
  nextCursor?: string | null;
}

export function differencePage(reply: Pick<v1.CompareResponse, "deltaJson">): Page<Difference<Version>> {
  const { added, removed, modified, nextCursor } = decodeJson(reply.deltaJson) as unknown as DeltaForm;
  return {
    rows: [
      ...added.map((form) => ({ kind: "added" as const, id: form.id, after: versionOf(form) })),
      ...removed.map((form) => ({ kind: "removed" as const, id: form.id, before: versionOf(form) })),
      ...modified.map(({ before, after, validTime, ...rest }) => ({
        kind: "modified" as const,
        ...rest,
        before: versionOf(before),
        after: versionOf(after),
        ...(validTime && { validTime: spanOf(validTime) }),
      })),
    ],
    nextCursor: nextCursor ?? undefined,
  };
}

function versionOf({ bytesProperties = [], sourceTime, provenance = [], ...form }: VersionForm): Version {
  return {
    ...form,
    properties: restoreBytes(form.properties, bytesProperties),
    validTime: spanOf(form.validTime),
    txTime: instantOf(form.txTime),
    lastTxTime: instantOf(form.lastTxTime),
    ...(sourceTime && { sourceTime: instantOf(sourceTime) }),
    deleted: false,
    provenance: provenance.map(({ sourceId, sourceVersion, start, end, locator }) => {
      return {
        sourceId,
        sourceVersion: BigInt(sourceVersion),
        start: BigInt(start),
        end: BigInt(end),
        locator: locator ?? {},
      };
    }),
  };
}

function spanOf({ start, end }: SpanForm): Span {
  return { start: instantOf(start), ...(end && { end: instantOf(end) }) };
}
