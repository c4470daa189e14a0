import { type ServiceError } from "@grpc/grpc-js";
import { TelhaError } from "../errors.js";
export declare function errorOfStatus(error: ServiceError, address: string, signal?: AbortSignal): TelhaError;
