import { type DescMessage, type Message } from "@bufbuild/protobuf";
export type Form = Record<string, unknown>;
export declare function formOf(schema: DescMessage, message: Message): Form;
/** A key that this version of the contract does not have is passed over. */
export declare function messageOf(schema: DescMessage, form: Form): Message;
