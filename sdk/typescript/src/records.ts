// `telha.records`: one record at a time.

import type { AppLayerService } from "./gen/telha/v1/telha_pb.js";
import { TelhaError } from "./errors.js";
import type { CallOptions, Stub } from "./interceptor.js";
import { encodeQuery, type Properties } from "./json.js";
import type { Coordinate } from "./query.js";
import { pageRows, Results } from "./results.js";
import { Instant } from "./time.js";
import {
  type PatchStop,
  recordOf,
  type RecordVersion,
  relationshipOf,
  type RelationshipVersion,
  stopOf,
} from "./versions.js";
import * as writes from "./writes.js";

/** Who makes a commit, and why. History, the log and the change feed show both. */
export interface Attribution {
  /** A token's `subject` takes its place. */
  actor?: string;
  reason?: string;
}

export interface WriteOptions extends CallOptions, Attribution {
  /** For 24 hours, the same key and write get the first reply again. A random one unless given. */
  idempotencyKey?: string;
}

export interface Created {
  /** The UUID, also of a record written as `Label/key`. */
  id: string;
  /** Reading at it shows this write. */
  txTime: Instant;
  relationshipIds: string[];
}

export interface HistoryOptions extends CallOptions {
  /** The most versions to return. Without it, all of them. */
  limit?: number;
  cursor?: string;
  newestFirst?: boolean;
  /** Give each version its `changes`. */
  withChanges?: boolean;
}

/** Null removes a property, and an object is merged into the one that is there. */
export type Patch<P> = { [Name in keyof P]?: null | (P[Name] extends object ? object : P[Name]) };

export interface Patched<P = Properties> extends RecordVersion<P> {
  /** Present if a later change stopped a part of the patch. */
  stops?: PatchStop[];
}

type Untyped = Record<string, unknown>;

export class Records {
  constructor(private readonly app: Stub<typeof AppLayerService>) {}

  /** Fails with `already_exists` if the id has any version, unless the record sets `upsert`. */
  async create<P extends object = Untyped>(
    record: writes.NewRecord<P>,
    options: WriteOptions = {},
  ): Promise<Created> {
    const request = { records: [writes.recordInput(record)], ...commitFields(options) };
    const { ids, txTime, relationshipIds } = await this.app.createRecords(request, options);
    return { id: present(ids[0]), txTime: new Instant(txTime), relationshipIds };
  }

  /** The everyday edit: changes these properties, each until its value next changes or `validTime` ends. */
  patch<P extends object = Properties>(
    id: string,
    properties: string extends keyof P ? object : Patch<NoInfer<P>>,
    options: writes.Patching & WriteOptions = {},
  ): Promise<Patched<P>> {
    return this.change(id, properties, true, options);
  }

  /** Replaces all properties over `validTime`. Without one it corrects the version that is visible now. */
  update<P extends object = Properties>(
    id: string,
    properties: string extends keyof P ? object : NoInfer<P>,
    options: writes.Replacement & WriteOptions = {},
  ): Promise<RecordVersion<P>> {
    return this.change(id, properties, false, options);
  }

  /** Ends a record and its relationships, or one relationship. Its past stays readable. */
  async delete(id: string, options: writes.Deletion & WriteOptions = {}): Promise<{ txTime: Instant }> {
    const [deletion] = split(options);
    const request = { ...writes.deleteInput({ ...deletion, id }), ...commitFields(options) };
    return { txTime: new Instant((await this.app.deleteRecord(request, options)).txTime) };
  }

  /** The version that is visible now, or at the times given. Undefined if there is none. */
  async get<P extends object = Properties>(
    id: string,
    options: Coordinate & CallOptions = {},
  ): Promise<RecordVersion<P> | undefined> {
    const [coordinate] = split(options);
    const reply = await this.app.query({ queryJson: encodeQuery({ ...coordinate, ids: [id] }) }, options);
    return reply.records[0] && (recordOf(reply.records[0]) as RecordVersion<P>);
  }

  /** Every version of a record or a relationship, deletions included. By default the oldest comes first. */
  history<P extends object = Properties>(
    id: string,
    options: HistoryOptions = {},
  ): Results<RecordVersion<P> | RelationshipVersion<P>> {
    return new Results(async (cursor) => {
      const { limit, newestFirst, withChanges } = options;
      const request = { id, limit: pageRows(limit), cursor, newestFirst, withChanges };
      const reply = await this.app.getHistory(request, options);
      const rows = [...reply.versions.map(recordOf), ...reply.relationshipVersions.map(relationshipOf)];
      return { rows: rows as (RecordVersion<P> | RelationshipVersion<P>)[], nextCursor: reply.nextCursor };
    }, options);
  }

  private async change<P>(id: string, properties: object, patch: boolean, options: WriteOptions) {
    const [change] = split(options);
    const request = { ...writes.updateInput({ ...change, id, properties, patch }), ...commitFields(options) };
    const { record, stops } = await this.app.updateRecord(request, options);
    const changed = recordOf(present(record)) as Patched<P>;
    if (stops.length > 0) changed.stops = stops.map(stopOf);
    return changed;
  }
}

/** Parts what the server is told from how the call is made. */
function split<T extends WriteOptions>({
  idempotencyKey,
  actor,
  reason,
  timeoutMs,
  signal,
  requestId,
  ...rest
}: T) {
  return [rest, { idempotencyKey, actor, reason, timeoutMs, signal, requestId }] as const;
}

/** What every write's request says of its commit. */
export function commitFields({ idempotencyKey, actor, reason }: WriteOptions) {
  return { idempotencyKey, actor, reason };
}

/** For a field that the contract leaves optional and the server always fills. */
export function present<T>(value: T | undefined): T {
  if (value === undefined) throw new TelhaError("internal", "the server's reply is incomplete");
  return value;
}
