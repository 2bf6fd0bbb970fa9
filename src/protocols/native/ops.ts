// What the native routes ask of a conversation's object.

import { commandNamed, withCommandIds } from "../../features/index.ts";
import type { CommandName, Input } from "../../kernel/commands/command.ts";
import type { Parking, StreamOptions } from "../port.ts";
import {
  type Action,
  type Command,
  type Parameter,
  parameter,
  type Route,
  type RouteRequest,
  writing,
} from "../route.ts";
import type { FileOp } from "./files.ts";
import type { NativeSchema } from "./schemas.ts";

/** The commands that return a `Receipt` for a turn. */
export type TurnVerb = "send" | "step" | "regenerate" | "answer" | "answerAll";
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

/** Asks for the id of the top-level conversation that a sub-agent belongs to. */
export interface RootOp {
  op: "root";
}

export type NativeRequest = RouteRequest<NativeOp>;
export type NativeRoute = Route<NativeOp, NativeSchema | "Value" | "Cancelled">;

export const LAST_EVENT_ID: Parameter = parameter("Last-Event-ID", "As `after`, which it overrides.", { in: "header" });
export const FRAME = "an AgentEvent, with its cursor as `id`";

/** Checks the request's body against a command's schema. `params` are fields from the path. */
export function bodyOf<Name extends CommandName>(request: NativeRequest, name: Name, params?: object): Input<Name> {
  const { schema } = commandNamed(name);
  if (!schema) throw new Error(`The command "${name}" takes no body.`);
  return request.body(schema, params);
}

/** The checks that a command's definition asks for. Throws if only an admin may send `input`, and the user is not one. */
export function checksOf<Name extends CommandName>(
  request: NativeRequest,
  name: Name,
  input: Input<Name>,
  conversationId: string = request.param("id"),
): Omit<Action, "run"> {
  const { access, adminAction, isLimited } = commandNamed(name);
  if (access === "internal") throw new Error(`The command "${name}" can have no route.`);
  const action = adminAction?.(input);
  if (action) request.requireAdmin(action);
  return {
    needs: [access === "write" ? writing(conversationId, input) : { action: access, conversationId }],
    isLimited: isLimited?.(input) ?? (access === "write" || access === "answer"),
  };
}

/** The action of a route that is one command to the conversation in its path. By default, the body is the input. */
export function command<Name extends CommandName>(
  request: NativeRequest,
  name: Name,
  input: Input<Name> = bodyOf(request, name),
): Action {
  const sent = withCommandIds(name, input);
  const run = (): Promise<Response> =>
    request.remote().fetch({ op: "command", verb: name, input: sent, user: request.user });
  return { ...checksOf(request, name, input), run };
}
