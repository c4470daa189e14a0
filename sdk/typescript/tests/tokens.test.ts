import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { type Audience, deriveKey, renewingToken, signToken } from "@telha/sdk";
import { refusal } from "./support/helpers.js";
import { CHECKOUT } from "./support/server.js";

type Signed = Record<
  "audienceKey" | "narrowestKey" | "byRoot" | "byAudienceKey" | "byNarrowestKey",
  string
> & {
  aud: Audience;
  tid?: string;
  oid?: string;
  wid?: string;
};
type Generation = { aud: Audience; tid: string; oid: string; wid?: string; generation: number; key: string };
const { rootKey, iat, signed, generations } = JSON.parse(
  readFileSync(join(CHECKOUT, "contracts/tests/token_vectors.json"), "utf8"),
) as { rootKey: string; iat: number; signed: Signed[]; generations: Generation[] };
const issuedAt = new Date(iat * 1000);

test("the shared vectors come out byte for byte", async () => {
  assert.notEqual(signed.length, 0);
  for (const vector of signed) {
    const identity = {
      audience: vector.aud,
      tenant: vector.tid,
      organization: vector.oid,
      workerId: vector.wid,
    };
    assert.equal(await deriveKey(rootKey, identity), vector.narrowestKey);
    assert.equal(await signToken(rootKey, identity, issuedAt), vector.byRoot);
    assert.equal(await signToken(vector.audienceKey, identity, issuedAt), vector.byAudienceKey);
    assert.equal(await signToken(vector.narrowestKey, identity, issuedAt), vector.byNarrowestKey);
  }
});

test("later generations of a tenant's key match the shared vectors", async () => {
  assert.notEqual(generations.length, 0);
  for (const { aud, tid, oid, wid, generation, key } of generations) {
    const identity = { audience: aud, tenant: tid, organization: oid, workerId: wid };
    assert.equal(await deriveKey(rootKey, identity, generation), key);
  }
  for (const generation of [-1, 1.5, NaN, 2 ** 32]) {
    assert.match((await refusal(deriveKey(rootKey, {}, generation))).message, /a generation is/);
  }
});

test("a bad key or id is refused, and a missing tenant is not the default one", async () => {
  assert.match((await refusal(signToken("secret"))).message, /64 hexadecimal digits/);
  for (const tenant of ["", "a/b", "é", "a\n", "t".repeat(65), undefined]) {
    assert.match((await refusal(signToken(rootKey, { tenant }))).message, /the tenant id must be/);
  }
});

test("a token is reused, then renewed with the key of that moment", async (context) => {
  context.mock.timers.enable({ apis: ["Date"], now: issuedAt });
  let key = "not there yet";
  const token = renewingToken(() => key);
  await assert.rejects(async () => token());

  key = rootKey;
  const first = await token();
  key = "ff".repeat(32);
  context.mock.timers.tick(9_000);
  assert.equal(await token(), first);
  context.mock.timers.tick(1_000);
  assert.equal(await token(), await signToken(key));
});
