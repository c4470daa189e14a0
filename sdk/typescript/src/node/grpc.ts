// gRPC over a Unix socket or TCP. The connection is made at the first call, and again whenever it breaks.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { create, type DescMethod, fromBinary, type Message, toBinary } from "@bufbuild/protobuf";
import { type ChannelCredentials, Client, credentials, Metadata, type ServiceError } from "@grpc/grpc-js";
import { invalid, messageOf, TelhaError, UnimplementedError } from "../errors.js";
import { InfoService, type ServerInfo } from "../gen/telha/v1/telha_pb.js";
import { type Attempt, Ending, HEADERS, parseUrl, type Transport } from "../transport.js";
import { localAddress, readKey, variable } from "./local.js";
import { errorOfStatus } from "./status.js";

export interface GrpcOptions {
  /**
   * `unix:///path`, `https://host:port` or, on loopback, `http://host:port`. Otherwise `TELHA_ADDRESS`, or
   * else the local socket.
   */
  address?: string;
  /** Holds the key of a client that is given none. Otherwise `TELHA_KEY_FILE`, or else the local server's. */
  keyFile?: string;
  /** The certificates to trust. Otherwise `TELHA_CA_FILE`, or else Node's own. */
  caFile?: string;
}

const PROTOCOL_MAJOR = Number(/\d+$/.exec(InfoService.file.proto.package)?.[0]);
const UNDECODABLE = Buffer.of(0xff);
const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": 64 << 20,
  "grpc.keepalive_time_ms": 30_000,
  // The library would wait up to two minutes before it looked for a restarted server.
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 500,
  "grpc.use_local_subchannel_pool": 1,
  "grpc.service_config_disable_resolution": 1,
  // The interceptor retries, knowing what is safe.
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
};

export class GrpcTransport implements Transport {
  readonly address: string;
  readonly #client: Client;
  readonly #keyFile?: string;
  #state: "unchecked" | "open" | "closed" = "unchecked";

  constructor({ address, keyFile, caFile }: GrpcOptions = {}) {
    this.address = address ?? variable("TELHA_ADDRESS") ?? localAddress();
    this.#keyFile = keyFile;
    this.#client = openChannel(this.address, caFile ?? variable("TELHA_CA_FILE"));
  }

  async unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message> {
    if (this.#state !== "open") await this.#checkServer(attempt);
    return this.#unary(method, request, attempt);
  }

  async *download(method: DescMethod, request: Message, attempt: Attempt): AsyncGenerator<Message> {
    if (this.#state !== "open") await this.#checkServer(attempt);
    const call = this.#client.makeServerStreamRequest(
      ...route(method),
      serialize(method, request),
      ...envelope(attempt),
    );
    // Cancelling makes an error that nobody is left to hear.
    call.on("error", () => undefined);
    const ignoreSignal = cancelOn(attempt.signal, call);
    try {
      for await (const message of call) {
        attempt.signal?.throwIfAborted();
        yield message as Message;
      }
    } catch (error) {
      throw errorOfStatus(error as ServiceError, this.address, attempt.signal);
    } finally {
      ignoreSignal();
      call.cancel();
    }
  }

  /**
   * Node.js ends a stream cleanly just before it resets it, so the server would store a cancelled upload as
   * if it were whole. An upload is therefore never cancelled, nor given the library's deadline. It is
   * abandoned with a last message that the server cannot decode.
   */
  async upload(method: DescMethod, requests: AsyncIterable<Message>, attempt: Attempt): Promise<Message> {
    if (this.#state !== "open") await this.#checkServer(attempt);
    const ending = new Ending(attempt);
    return new Promise<Message>((resolve, reject) => {
      const call = this.#client.makeClientStreamRequest(
        ...route(method),
        ...envelope({ ...attempt, deadlineMs: Infinity }),
        (error, reply) => (error ? reject(errorOfStatus(error, this.address)) : resolve(reply as Message)),
      );
      const abandon = (error: Error) => {
        reject(error);
        if (!call.writableEnded) call.end(UNDECODABLE);
      };
      const send = async () => {
        ending.signal.throwIfAborted();
        for await (const request of requests) {
          ending.signal.throwIfAborted();
          if (!call.write(serialize(method, request))) await once(call, "drain", ending);
        }
        if (!call.writableEnded) call.end();
      };
      ending.signal.addEventListener("abort", () => abandon(ending.signal.reason as Error));
      send().catch((error: unknown) => abandon(error as Error));
    }).finally(() => ending.end());
  }

  openApi(): never {
    throw new UnimplementedError("GRPC_UNMAPPED", "gRPC has no OpenAPI document", {
      guidance: "Use RestTransport.",
    });
  }

  findKey(): Promise<string> {
    return readKey(this.#keyFile);
  }

  /** Calls in progress finish. An idle connection never keeps the process alive, closed or not. */
  close(): void {
    this.#state = "closed";
    this.#client.close();
  }

  #unary(method: DescMethod, request: Message, attempt: Attempt): Promise<Message> {
    return new Promise((resolve, reject) => {
      const bytes = serialize(method, request);
      const call = this.#client.makeUnaryRequest(
        ...route(method),
        bytes,
        ...envelope(attempt),
        (error, reply) => {
          ignoreSignal();
          if (error) reject(errorOfStatus(error, this.address, attempt.signal));
          else resolve(reply as Message);
        },
      );
      const ignoreSignal = cancelOn(attempt.signal, call);
    });
  }

  async #checkServer(attempt: Attempt): Promise<void> {
    this.#refuseIfClosed();
    const method = InfoService.method.getServerInfo;
    const deadlineMs = Math.min(attempt.deadlineMs, Date.now() + 30_000);
    const server = await this.#unary(method, create(method.input), { ...attempt, deadlineMs }).catch(
      (error: unknown) => {
        if (!(error instanceof UnimplementedError)) throw error;
        const message = `the server does not speak version ${PROTOCOL_MAJOR} of Telha's protocol`;
        const guidance = "Check the address. If the server is a newer Telha, update @telha/sdk.";
        throw new UnimplementedError("GRPC_UNMAPPED", message, { guidance });
      },
    );
    checkVersion(server as ServerInfo);
    this.#refuseIfClosed();
    this.#state = "open";
  }

  #refuseIfClosed(): void {
    if (this.#state === "closed") throw new TelhaError("cancelled", "the client is closed");
  }
}

function checkVersion({ protocolMajor, daemonVersion }: ServerInfo): void {
  if (protocolMajor === PROTOCOL_MAJOR) return;
  throw new UnimplementedError(
    "GRPC_UNMAPPED",
    `the server (${daemonVersion}) speaks version ${protocolMajor} of the protocol, and this client version ${PROTOCOL_MAJOR}`,
    { guidance: protocolMajor < PROTOCOL_MAJOR ? "Update the server." : "Update @telha/sdk." },
  );
}

function openChannel(address: string, caFile: string | undefined): Client {
  // A proxy named in the environment must not see tokens that travel unencrypted.
  const direct = { ...CHANNEL_OPTIONS, "grpc.enable_http_proxy": 0 };
  if (address.startsWith("unix:")) {
    return new Client(address.replace(/^unix:\/\//, "unix:"), credentials.createInsecure(), direct);
  }
  const url = parseUrl(address, "Use unix:///path/to/socket, https://host:port, or http://127.0.0.1:port.");
  return url.protocol === "https:"
    ? new Client(`dns:${url.hostname}:${url.port || "443"}`, trusting(caFile), CHANNEL_OPTIONS)
    : new Client(`dns:${url.hostname}:${url.port || "80"}`, credentials.createInsecure(), direct);
}

function trusting(caFile: string | undefined): ChannelCredentials {
  try {
    return credentials.createSsl(caFile === undefined ? null : readFileSync(caFile));
  } catch (cause) {
    throw invalid(`cannot read the certificates to trust: ${messageOf(cause)}`, { cause });
  }
}

function route(method: DescMethod) {
  const path = `/${method.parent.typeName}/${method.name}`;
  return [path, (bytes: Buffer) => bytes, (bytes: Buffer) => fromBinary(method.output, bytes)] as const;
}

function envelope({ token, requestId, deadlineMs }: Attempt) {
  const metadata = new Metadata();
  metadata.set(HEADERS.token, token);
  if (requestId !== undefined) metadata.set(HEADERS.requestId, requestId);
  return [metadata, { deadline: deadlineMs }] as const;
}

/** Done ahead of the library, which would report a bad field as a fault of the call. */
function serialize(method: DescMethod, request: Message): Buffer {
  try {
    const bytes = toBinary(method.input, request);
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  } catch (cause) {
    throw invalid(messageOf(cause), { cause });
  }
}

/** Returns the function that stops listening. */
function cancelOn(signal: AbortSignal | undefined, call: { cancel(): void }): () => void {
  const cancel = () => call.cancel();
  if (signal?.aborted) cancel();
  signal?.addEventListener("abort", cancel);
  return () => signal?.removeEventListener("abort", cancel);
}
