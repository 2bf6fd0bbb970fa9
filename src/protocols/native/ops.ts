// What the native routes ask of a conversation's object.

import type { CommandName, Input } from "../../kernel/commands/command.ts";
import type { Parking, StreamOptions } from "../port.ts";
import { type Command, type Parameter, parameter, type Route, type RouteRequest } from "../route.ts";
import type { FileOp } from "./files.ts";
import type { NativeSchema } from "./schemas.ts";

/** The verbs that give a `Receipt` for a turn. */
export type TurnVerb = "send" | "step" | "regenerate" | "answer";
type NativeStream = StreamOptions & { private?: boolean };

export type NativeOp =
  | ({ op: "command" } & Command & Parking)
  | ({ op: "turn"; reply: "stream" | "result" | "receipt" } & Command<TurnVerb> & NativeStream)
  | ({ op: "follow"; turn?: string } & NativeStream)
  | ExportOp
  | RootOp
  | FileOp;

export interface ExportOp {
  op: "export";
  private: boolean;
  /** Set in the export of all an owner's conversations. */
  conversationId?: string;
  /** The log is wanted only if it is a child of this conversation. */
  parent?: string;
  /** For a child: the `cursor` of the line that introduces it, if the export can be continued from there. */
  cursor?: string;
}

/** Asks which conversation a sub-agent's belongs to in the end. */
export interface RootOp {
  op: "root";
}

export type NativeRequest = RouteRequest<NativeOp>;
export type NativeRoute = Route<NativeOp, NativeSchema | "Value" | "Cancelled">;

export const LAST_EVENT_ID: Parameter = parameter("Last-Event-ID", "As `after`, which it overrides.", { in: "header" });
export const FRAME = "an AgentEvent, with its cursor as `id`";

/** The `run` of a route that is one command to the conversation in its path. */
export function command<V extends CommandName>(
  request: NativeRequest,
  verb: V,
  input: Input<V>,
): () => Promise<Response> {
  return () => request.remote().fetch({ op: "command", verb, input, user: request.user });
}
