// The real binary, running in a home directory of its own, on a Unix socket and on TCP.

import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { connect, type GrpcOptions, type Options, type Telha } from "@telha/sdk";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.resolve("@telha/sdk")));
export const CHECKOUT = resolve(PACKAGE, "../..");
const BINARY = resolve(CHECKOUT, process.env.TELHA_BINARY ?? "target/debug/telha");

export class Server {
  readonly home = mkdtempSync(join(tmpdir(), "telha-"));
  readonly keyFile = join(this.home, "telha/token.key");
  /** With these variables alone, a client finds this server unaided. */
  readonly environment = { PATH: process.env.PATH, HOME: this.home, XDG_DATA_HOME: this.home };
  readonly addresses = { socket: "", tcp: "", http: "" };
  #process?: ChildProcess;

  private constructor(private readonly settings: Record<string, string>) {}

  /** Settings are variables, such as `{TELHA_QUERY_SCAN_BUDGET: "10"}`. */
  static async start(settings: Record<string, string> = {}): Promise<Server> {
    const server = new Server({
      TELHA_GRPC_TCP_ADDR: "127.0.0.1:0",
      TELHA_HTTP_ADDR: "127.0.0.1:0",
      ...settings,
    });
    await server.restart();
    return server;
  }

  /** Starts on the same data and socket, after `kill -9` if it is running. The ports change. */
  async restart(): Promise<void> {
    await this.kill();
    const log = join(this.home, "log");
    const env = { ...this.environment, ...this.settings };
    const config = join(this.home, "telha.toml");
    appendFileSync(config, "");
    const child = spawn(BINARY, ["serve", "--config", config], {
      env,
      stdio: ["ignore", "pipe", openSync(log, "a")],
    });
    await once(child, "spawn");
    this.#process = child;
    for await (const line of createInterface(child.stdout as NodeJS.ReadableStream)) {
      const address = line.replace(/.*? on /, "");
      this.addresses[address.startsWith("unix:") ? "socket" : line.startsWith("REST") ? "http" : "tcp"] =
        address;
      if (address.startsWith("unix:")) return;
    }
    throw new Error(`the server did not start:\n${readFileSync(log, "utf8")}`);
  }

  async kill(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async stop(): Promise<void> {
    await this.kill();
    rmSync(this.home, { recursive: true });
  }

  /** In a tenant of its own, unless the options name one. */
  client(options: GrpcOptions & Options = {}): Telha {
    return connect({
      address: this.addresses.socket,
      keyFile: this.keyFile,
      tenant: randomUUID(),
      ...options,
    });
  }
}
