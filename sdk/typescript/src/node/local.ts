// Finds the server and the key of this user on this machine, in the places where `telha serve` puts them.

import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { invalid, messageOf } from "../errors.js";

/** An empty variable counts as unset. */
export function variable(name: string): string | undefined {
  return process.env[name] || undefined;
}

export function localAddress(): string {
  const socket =
    variable("TELHA_GRPC_UDS_PATH") ?? join(directory("XDG_RUNTIME_DIR", ".cache"), "daemon.sock");
  return `unix://${socket}`;
}

/** The first key of the first of these that is set: the file, `TELHA_KEY_FILE`, the local server's settings. */
export async function readKey(file: string | undefined): Promise<string> {
  const named = file ?? variable("TELHA_KEY_FILE");
  const listed = variable("TELHA_GRPC_TOKEN_KEY");
  if (named === undefined && listed !== undefined) return firstOf(listed, ",");

  const data = variable("TELHA_STORE_DATA_DIR") ?? directory("XDG_DATA_HOME", ".local/share");
  const path = named ?? variable("TELHA_GRPC_TOKEN_KEY_FILE") ?? join(data, "token.key");
  try {
    return firstOf(await readFile(path, "utf8"), "\n");
  } catch (cause) {
    const guidance = "`telha serve` makes a key when it first starts. To use another, set TELHA_KEY_FILE.";
    throw invalid(`cannot read the key: ${messageOf(cause)}`, { guidance, cause });
  }
}

function firstOf(keys: string, separator: string): string {
  return keys.trim().split(separator, 1).join();
}

function directory(name: string, underHome: string): string {
  if (process.platform === "darwin") return join(homedir(), "Library/Application Support/telha");
  const named = variable(name);
  return join(named !== undefined && isAbsolute(named) ? named : join(homedir(), underHome), "telha");
}
