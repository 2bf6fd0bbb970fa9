// The routes that start, steer and end turns.

import { withCommandIds } from "../../features/index.ts";
import type { Input } from "../../kernel/commands/command.ts";
import { ExternalInput } from "../../kernel/events/inputs.ts";
import { startsTurn } from "../../kernel/log/messages.ts";
import { jsonResponse } from "../port.ts";
import { type Action, AFTER, PRIVATE, parameter, writing } from "../route.ts";
import {
  bodyOf,
  checksOf,
  command,
  FRAME,
  LAST_EVENT_ID,
  type NativeOp,
  type NativeRequest,
  type NativeRoute,
  type TurnVerb,
} from "./ops.ts";

const PREFER = parameter("Prefer", "`respond-async` gives 202 at once.", { in: "header" });
const RUNS_TURN = {
  method: "POST",
  parameters: [PREFER, LAST_EVENT_ID, AFTER, PRIVATE],
  json: "TurnResult",
  accepted: "Receipt",
  stream: FRAME,
} satisfies Partial<NativeRoute>;

export const TURN_ROUTES: NativeRoute[] = [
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
    read: (request) => turn(request, "send"),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/step",
    operationId: "step",
    summary: "Go on with no new message",
    body: "StepInput",
    read: (request) => turn(request, "step"),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/regenerate",
    operationId: "regenerate",
    summary: "Answer again, or edit",
    body: "RegenerateInput",
    read: (request) => turn(request, "regenerate"),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/calls/:toolCallId",
    operationId: "answer",
    summary: "Answer a waiting call, or report on a suspended one (admins only)",
    body: "AnswerInput",
    read: (request) => turn(request, "answer", bodyOf(request, "answer", { toolCallId: request.param("toolCallId") })),
  },
  {
    ...RUNS_TURN,
    path: "/chat/:id/calls",
    operationId: "answerAll",
    summary: "Answer several waiting calls at once",
    body: "AnswersInput",
    read: (request) => turn(request, "answerAll"),
  },
  {
    method: "POST",
    path: "/chat/:id/cancel",
    operationId: "cancel",
    summary: "Cancel a turn or a suspended call",
    body: "CancelInput",
    json: "Cancelled",
    read: (request) => command(request, "cancel"),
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
];

/** Runs a turn, and replies in the form that the request's headers ask for. */
function turn<V extends TurnVerb>(
  request: NativeRequest,
  verb: V,
  input: Input<V> = bodyOf(request, verb),
  conversationId = request.param("id"),
): Action {
  const remote = request.remote(conversationId);
  // A recurring message has no turn of its own to wait for.
  const async =
    !startsTurn({ ...input, kind: "turn" }) || /\brespond-async\b/i.test(request.http.header("Prefer") ?? "");
  const reply = async ? "receipt" : request.wantsJson ? "result" : "stream";
  const { streamOptions, user } = request;
  const again = (turn: string): NativeOp =>
    reply === "result"
      ? { op: "command", verb: "result", input: { turn }, user }
      : { op: "follow", turn, ...streamOptions };
  const op: NativeOp = {
    op: "turn",
    verb,
    input: withCommandIds(verb, input),
    user,
    reply,
    ...streamOptions,
    mustPark: request.isLarge || undefined,
  };
  return { ...checksOf(request, verb, input, conversationId), run: () => remote.wait(op, again, true) };
}

function start(request: NativeRequest): Action {
  const id = crypto.randomUUID();
  const action = turn(request, "send", bodyOf(request, "send"), id);
  const run: Action["run"] = async (isGranted) => {
    const reply = await action.run(isGranted);
    // A 401 here means that the credentials expired during the wait, so the conversation exists.
    if (!reply.ok && reply.status !== 401) return reply;
    const response = new Response(reply.body, reply);
    response.headers.set("Location", `${new URL(request.http.url).pathname}/${id}`);
    return response;
  };
  return { ...action, run };
}

function sendEvent(request: NativeRequest): Action {
  const { user } = request;
  const input = request.body(ExternalInput);
  if (input.type === "Diagnostics") request.requireAdmin("send Diagnostics");
  const remote = request.remote();
  const run = async (): Promise<Response> => {
    if (input.type === "Cancelled") return jsonResponse(await remote.command({ verb: "cancel", input: {}, user }), 202);
    const { turn } = await remote.command({ verb: "external", input: withCommandIds("external", input), user });
    return jsonResponse(input.type === "Diagnostics" ? { id: turn } : { id: turn, turn }, 202);
  };
  const access = writing(request.param("id"), input.type === "UserMessage" ? input : {});
  return { needs: [access], isLimited: input.type !== "Cancelled", run };
}
