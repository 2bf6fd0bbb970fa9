// The native routes. Each turns a request into an op; the object makes the response.

import { TurnlogError } from "../../common/error.ts";
import type { Input, Verb } from "../../conversation/commands.ts";
import {
  AnswerInput,
  CancelInput,
  checkDepth,
  EventsQuery,
  ExternalInput,
  MessageInput,
  RegenerateInput,
  StateQuery,
  StepInput,
  withId,
} from "../../events/inputs.ts";
import { JsonValue } from "../../events/values.ts";
import { jsonResponse, type Parking, type StreamOptions } from "../port.ts";
import { type Action, AFTER, BEFORE, type Command, LIMIT, parameter, type Route, type RouteRequest } from "../route.ts";
import { download, type FileOp, upload } from "./files.ts";
import { ListQuery, type NativeSchema, RenameInput } from "./schemas.ts";

/** The verbs that give a `Receipt` for a turn. */
type TurnVerb = "send" | "step" | "regenerate" | "answer";
type NativeStream = StreamOptions & { private?: boolean };

export type NativeOp =
  | ({ op: "command" } & Command & Parking)
  | ({ op: "turn"; reply: "stream" | "result" | "receipt" } & Command<TurnVerb> & NativeStream)
  | ({ op: "follow"; turn?: string } & NativeStream)
  | FileOp;

type NativeRequest = RouteRequest<NativeOp>;
type NativeRoute = Route<NativeOp, NativeSchema | "Value" | "Cancelled">;

const DEFAULT_PAGE = 50;
/** One request erases this many, which is well within a Worker's subrequests on any plan. */
const MAX_ERASED = 500;
const ERASED_AT_ONCE = 20;

const PRIVATE = parameter("private", "Adds private events and fields. Admins only.", {
  schema: { enum: ["1", "true"] },
});
const LAST_EVENT_ID = parameter("Last-Event-ID", "As `after`, which it overrides.", { in: "header" });
const PREFER = parameter("Prefer", "`respond-async` gives 202 at once.", { in: "header" });
const FRAME = "an AgentEvent, with its cursor as `id`";
const RUNS_TURN = {
  method: "POST",
  parameters: [PREFER, LAST_EVENT_ID, AFTER, PRIVATE],
  json: "TurnResult",
  accepted: "Receipt",
  stream: FRAME,
} satisfies Partial<NativeRoute>;

export const NATIVE_ROUTES: NativeRoute[] = [
  {
    ...RUNS_TURN,
    path: "/chat",
    operationId: "start",
    summary: "Run a turn in a new conversation, named in Location",
    body: "MessageInput",
    read: start,
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id",
    operationId: "send",
    summary: "Run a turn",
    body: "MessageInput",
    read: (request) => turn(request, "send", request.body(MessageInput)),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/step",
    operationId: "step",
    summary: "Go on with no new message",
    body: "StepInput",
    read: (request) => turn(request, "step", request.body(StepInput)),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/regenerate",
    operationId: "regenerate",
    summary: "Answer again, or edit",
    body: "RegenerateInput",
    read: (request) => turn(request, "regenerate", request.body(RegenerateInput)),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/calls/:toolCallId",
    operationId: "answer",
    summary: "Answer a waiting call",
    body: "AnswerInput",
    read: (request) =>
      turn(request, "answer", { ...request.body(AnswerInput), toolCallId: request.param("toolCallId") }),
  },
  {
    method: "POST",
    path: "/chat/:id/cancel",
    operationId: "cancel",
    summary: "Cancel",
    body: "CancelInput",
    json: "Cancelled",
    read: (request) => command(request, "cancel", request.body(CancelInput)),
  },
  {
    method: "GET",
    path: "/chat/:id",
    operationId: "getState",
    summary: "Read the state and the newest messages",
    parameters: [LIMIT, BEFORE, PRIVATE],
    json: "ConversationState",
    read: (request) => command(request, "state", { ...request.query(StateQuery, "before"), private: request.private }),
  },
  {
    method: "DELETE",
    path: "/chat/:id",
    operationId: "erase",
    summary: "Erase",
    json: "Erased",
    read: (request) => command(request, "erase", {}),
  },
  {
    method: "GET",
    path: "/chat/:id/events",
    operationId: "getEvents",
    summary: "Follow the log, or read a page of it",
    parameters: [AFTER, LAST_EVENT_ID, parameter("turn", "Only this turn."), LIMIT, PRIVATE],
    json: "EventPage",
    stream: FRAME,
    empty: "The cursor is past the end of `turn`.",
    read: getEvents,
  },
  {
    method: "POST",
    path: "/chat/:id/events",
    operationId: "sendEvent",
    summary: "Steer, notify or cancel",
    body: "ExternalInput",
    accepted: "Accepted",
    read: sendEvent,
  },
  {
    method: "POST",
    path: "/chat/:id/files",
    operationId: "upload",
    summary: "Store a file, for a message to attach",
    parameters: [parameter("name", "The file's name. It gives the type where Content-Type does not.")],
    file: "taken",
    json: "Attachment",
    read: upload,
  },
  {
    method: "GET",
    path: "/chat/:id/files/:fileId",
    operationId: "download",
    summary: "Read a file",
    file: "given",
    read: download,
  },
  {
    method: "GET",
    path: "/chat/:id/stores/:name",
    operationId: "getStore",
    summary: "Read a store",
    json: "Value",
    read: (request) =>
      command(request, "getStore", { name: request.param("name"), private: request.user.admin === true }),
  },
  {
    method: "PUT",
    path: "/chat/:id/stores/:name",
    operationId: "setStore",
    summary: "Write a store (admins only)",
    body: "Value",
    json: "Value",
    read: setStore,
  },
  {
    method: "GET",
    path: "/chat",
    operationId: "list",
    summary: "List conversations",
    needsIndex: true,
    parameters: [LIMIT, BEFORE],
    json: "ConversationList",
    read: list,
  },
  {
    method: "PATCH",
    path: "/chat/:id",
    operationId: "rename",
    summary: "Rename",
    needsIndex: true,
    body: "RenameInput",
    json: "Conversation",
    read: rename,
  },
  {
    method: "DELETE",
    path: "/chat",
    operationId: "eraseAll",
    summary: "Erase the owner's conversations",
    needsIndex: true,
    json: "ErasedAll",
    read: (request) => ({ run: () => eraseAll(request) }),
  },
];

function command<V extends Verb>(request: NativeRequest, verb: V, input: Input<V>): Action {
  return { run: () => request.remote().fetch({ op: "command", verb, input, user: request.user }) };
}

/** Runs a turn, and replies in the form that the request's headers ask for. */
function turn<V extends TurnVerb>(request: NativeRequest, verb: V, input: Input<V>, conversationId?: string): Action {
  const remote = request.remote(conversationId);
  const async = /\brespond-async\b/i.test(request.http.header("Prefer") ?? "");
  const reply = async ? "receipt" : request.wantsJson ? "result" : "stream";
  const { streamOptions, user } = request;
  const again = (turn: string): NativeOp =>
    reply === "result"
      ? { op: "command", verb: "result", input: { turn }, user }
      : { op: "follow", turn, ...streamOptions };
  const op: NativeOp = {
    op: "turn",
    verb,
    input: withId(input),
    user,
    reply,
    ...streamOptions,
    mustPark: request.isLarge || undefined,
  };
  return { isLimited: true, run: () => remote.wait(op, again, true) };
}

function start(request: NativeRequest): Action {
  const id = crypto.randomUUID();
  const action = turn(request, "send", request.body(MessageInput), id);
  const run = async (): Promise<Response> => {
    const reply = await action.run();
    if (!reply.ok) return reply;
    const response = new Response(reply.body, reply);
    response.headers.set("Location", `${new URL(request.http.url).pathname}/${id}`);
    return response;
  };
  return { ...action, run };
}

function getEvents(request: NativeRequest): Action {
  const { streamOptions } = request;
  const query = request.query(EventsQuery, "turn");
  if (request.wantsJson || request.http.method === "HEAD") {
    return command(request, "events", { ...query, after: streamOptions.after, private: streamOptions.private });
  }
  const op: NativeOp = { op: "follow", turn: query.turn, ...streamOptions };
  return { run: () => (query.turn === undefined ? request.remote().follow(op) : request.remote().wait(op, () => op)) };
}

function sendEvent(request: NativeRequest): Action {
  const { user } = request;
  const input = request.body(ExternalInput);
  if (input.type === "Diagnostics") request.requireAdmin("send Diagnostics");
  const remote = request.remote();
  const run = async (): Promise<Response> => {
    if (input.type === "Cancelled") return jsonResponse(await remote.command({ verb: "cancel", input: {}, user }), 202);
    const { turn } = await remote.command({ verb: "external", input: withId(input), user });
    return jsonResponse(input.type === "Diagnostics" ? { id: turn } : { id: turn, turn }, 202);
  };
  return { isLimited: input.type === "UserMessage", run };
}

function setStore(request: NativeRequest): Action {
  request.requireAdmin("write a store");
  const { data: value } = JsonValue.safeParse(request.json);
  if (value === undefined)
    throw new TurnlogError("invalid_request", "The body must be the store's new value, as JSON.");
  checkDepth(value, request.limits.maxJsonDepth);
  return command(request, "setStore", { name: request.param("name"), value });
}

function list(request: NativeRequest): Action {
  const { limit = DEFAULT_PAGE, before } = request.query(ListQuery, "before");
  const position = before === undefined ? undefined : Number(before);
  return { run: async () => jsonResponse(await request.conversations.list(limit, position)) };
}

function rename(request: NativeRequest): Action {
  const id = request.param("id");
  const { title } = request.body(RenameInput);
  const run = async (): Promise<Response> => {
    const renamed = await request.conversations.rename(id, title);
    if (!renamed) throw new TurnlogError("not_found", "id: there is no such conversation.");
    return jsonResponse(renamed);
  };
  return { run };
}

async function eraseAll(request: NativeRequest): Promise<Response> {
  const { conversations, before } = await request.conversations.list(MAX_ERASED);
  const failures: unknown[] = [];
  for (let start = 0; start < conversations.length; start += ERASED_AT_ONCE) {
    const batch = conversations.slice(start, start + ERASED_AT_ONCE);
    // One that cannot be erased must not keep the others.
    const erasures = batch.map(({ id }) =>
      request.remote(id).command({ verb: "erase", input: {}, user: request.user }),
    );
    for (const outcome of await Promise.allSettled(erasures))
      if (outcome.status === "rejected") failures.push(outcome.reason);
  }
  if (failures.length > 0) throw failures[0];
  return jsonResponse({ erased: conversations.length, more: before !== undefined });
}
