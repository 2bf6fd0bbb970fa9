// The routes of one conversation. Each turns a request into a command; the object makes the response.

import { TurnlogError } from "../../common/error.ts";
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
import { jsonResponse } from "../wire.ts";
import { followConversation } from "./follow.ts";
import { type Route, route } from "./route.ts";

export const CHAT_ROUTES: Route[] = [
  route("POST", "/chat", async (call) => {
    const id = crypto.randomUUID();
    const reply = await call.turn("send", await call.body(MessageInput), call.remote(id));
    if (!reply.ok) return reply;
    const response = new Response(reply.body, reply);
    response.headers.set("Location", `${new URL(call.c.req.url).pathname}/${id}`);
    return response;
  }),

  route("POST", "/chat/:id", async (call) => call.turn("send", await call.body(MessageInput))),
  route("POST", "/chat/:id/step", async (call) => call.turn("step", await call.body(StepInput))),
  route("POST", "/chat/:id/regenerate", async (call) => call.turn("regenerate", await call.body(RegenerateInput))),
  route("POST", "/chat/:id/calls/:toolCallId", async (call) =>
    call.turn("answer", { ...(await call.body(AnswerInput)), toolCallId: call.param("toolCallId") }),
  ),
  route("POST", "/chat/:id/cancel", async (call) => call.command("cancel", await call.body(CancelInput))),

  route("GET", "/chat/:id", (call) =>
    call.command("state", { ...call.query(StateQuery, "before"), private: call.private }),
  ),
  route("DELETE", "/chat/:id", (call) => call.command("erase", {})),

  route("GET", "/chat/:id/events", async (call) => {
    const { c, streamOptions } = call;
    const query = call.query(EventsQuery, "turn");
    if (call.wantsJson || c.req.method === "HEAD") {
      return call.command("events", { ...query, after: streamOptions.after, private: streamOptions.private });
    }
    if (query.turn !== undefined) return call.remote().fetch({ op: "follow", turn: query.turn, ...streamOptions });
    return followConversation(call.remote(), streamOptions, c.req.raw.signal);
  }),

  route("POST", "/chat/:id/events", async (call) => {
    const { user } = call;
    const input = await call.body(ExternalInput);
    if (input.type === "Cancelled")
      return jsonResponse(await call.remote().command({ verb: "cancel", input: {}, user }), 202);
    if (input.type === "Diagnostics") call.requireAdmin("send Diagnostics");
    else await call.askLimit();
    const { turn } = await call.remote().command({ verb: "external", input: withId(input), user });
    return jsonResponse(input.type === "Diagnostics" ? { id: turn } : { id: turn, turn }, 202);
  }),

  route("GET", "/chat/:id/stores/:name", (call) =>
    call.command("getStore", { name: call.param("name"), private: call.user.admin === true }),
  ),
  route("PUT", "/chat/:id/stores/:name", async (call) => {
    call.requireAdmin("write a store");
    const { data: value } = JsonValue.safeParse(await call.json());
    if (value === undefined)
      throw new TurnlogError("invalid_request", "The body must be the store's new value, as JSON.");
    checkDepth(value, call.limits.maxJsonDepth);
    return call.command("setStore", { name: call.param("name"), value });
  }),
];
