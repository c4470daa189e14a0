// The package as a user gets it: packed, installed elsewhere, and finding the server unaided.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { CHECKOUT, PACKAGE, Server } from "./support/server.js";

test("the packed SDK compiles and runs the example outside the checkout", async (context) => {
  const server = await Server.start();
  context.after(() => server.stop());
  const cwd = join(server.home, "app");
  const run = (program: string, words: string[], env = process.env) =>
    execFileSync(program, words, { cwd, env, encoding: "utf8", timeout: 120_000 });

  mkdirSync(cwd);
  writeFileSync(join(cwd, "package.json"), "{}");
  cpSync(join(CHECKOUT, "examples/typescript"), cwd, { recursive: true });
  // The other tests are reading dist/, so it must not be built again.
  const tarball = run("npm", ["pack", "--silent", "--ignore-scripts", PACKAGE]).trim();
  run("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts", `./${tarball}`]);
  const options = "--strict --skipLibCheck --module nodenext --target es2022 --types node";
  run(join(PACKAGE, "node_modules/.bin/tsc"), [...options.split(" "), "quickstart.mts"]);

  const expected = [
    "Ana earns 6500 at Acme",
    "In 2021 she earned 6000",
    "Before the raise was recorded, we thought she earned 6000",
    "salary: 6000 -> 6500",
    "",
  ];
  assert.deepEqual(run(process.execPath, ["quickstart.mjs"], server.environment).split("\n"), expected);
  assert.deepEqual(run(process.execPath, ["quickstart.mjs"], server.environment).split("\n"), expected);
});
