// The routes that read one conversation, and the one that says who is asking.

import { TurnlogError } from "../../common/error.ts";
import { EventsQuery, StateQuery } from "../../kernel/events/inputs.ts";
import { jsonResponse } from "../port.ts";
import { type Action, AFTER, BEFORE, LIMIT, PRIVATE, parameter } from "../route.ts";
import { command, FRAME, LAST_EVENT_ID, type NativeOp, type NativeRequest, type NativeRoute } from "./ops.ts";

export const READING_ROUTES: NativeRoute[] = [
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
    method: "GET",
    path: "/chat/:id/stores/:name",
    operationId: "getStore",
    summary: "Read a store",
    json: "Value",
    read: (request) =>
      command(request, "getStore", { name: request.param("name"), private: request.user.admin === true }),
  },
  {
    method: "GET",
    path: "/chat/:id/requests/:seq",
    operationId: "getRequest",
    summary: "Read what the model was sent for a reply, a failed request or a summary (admins only)",
    parameters: [PRIVATE],
    json: "PastRequest",
    read: getRequest,
  },
  {
    method: "GET",
    path: "/chat-user",
    operationId: "getUser",
    summary: "Read who the request's credentials belong to",
    json: "User",
    read: ({ user: { id, owner, admin = false } }) => ({
      needs: [],
      run: async () => jsonResponse({ id, owner, admin }),
    }),
  },
];

function getEvents(request: NativeRequest): Action {
  const { streamOptions } = request;
  const needs = request.needs("read");
  const query = request.query(EventsQuery, "turn");
  if (request.wantsJson || request.http.method === "HEAD") {
    const input = { ...query, after: streamOptions.after, private: streamOptions.private };
    return command(request, "events", input);
  }
  const op: NativeOp = { op: "follow", turn: query.turn, ...streamOptions };
  const remote = request.remote();
  return { needs, run: () => (query.turn === undefined ? remote.follow(op) : remote.wait(op, () => op)) };
}

function getRequest(request: NativeRequest): Action {
  const seq = request.param("seq");
  const action = command(request, "request", { seq: Number(seq) });
  if (!request.private)
    throw new TurnlogError("invalid_request", "private: a request holds the instructions, so add ?private=1.");
  if (!/^\d{1,15}$/.test(seq))
    throw new TurnlogError("invalid_request", "seq: expected the `seq` of the event that ended a request.");
  return action;
}
