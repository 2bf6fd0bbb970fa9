// The routes that change one conversation without running a turn.

import { Verbs } from "../../agent/verbs.ts";
import { TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";
import { HTTP_LIMITS, MAX_APPENDED_MESSAGES } from "../../common/limits.ts";
import { ForkInput, newForkId } from "../../features/fork/make-fork.ts";
import { checkDepth } from "../../kernel/events/parse.ts";
import { JsonValue } from "../../kernel/events/values.ts";
import { jsonResponse } from "../port.ts";
import { checkItems } from "../posted.ts";
import type { Action } from "../route.ts";
import { checksOf, command, type NativeRequest, type NativeRoute } from "./ops.ts";
import { NoInput } from "./schemas.ts";

export const MANAGING_ROUTES: NativeRoute[] = [
  {
    method: "POST",
    path: "/chat/:id/messages",
    operationId: "append",
    summary: "Add messages to the history, and run no model (admins only)",
    body: "AppendInput",
    json: "Appended",
    read: append,
  },
  {
    method: "POST",
    path: "/chat/:id/pause",
    operationId: "pause",
    summary: "Cancel the running turn, and ask no model until resumed (admins only)",
    body: "NoInput",
    json: "Paused",
    read: (request) => pause(request, true),
  },
  {
    method: "POST",
    path: "/chat/:id/resume",
    operationId: "resume",
    summary: "End a pause (admins only)",
    body: "NoInput",
    json: "Paused",
    read: (request) => pause(request, false),
  },
  {
    method: "PUT",
    path: "/chat/:id/title",
    operationId: "setTitle",
    summary: "Set the title",
    body: "RenameInput",
    json: "Title",
    read: (request) => command(request, "setTitle"),
  },
  {
    method: "POST",
    path: "/chat/:id/fork",
    operationId: "fork",
    summary: "Copy the conversation as it was after a turn",
    body: "ForkInput",
    json: "Forked",
    read: fork,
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
    method: "DELETE",
    path: "/chat/:id",
    operationId: "erase",
    summary: "Erase",
    json: "Erased",
    read: (request) => ({
      ...checksOf(request, "erase", {}),
      run: (authorized) => command(request, "erase", { authorized }).run(authorized),
    }),
  },
];

function append(request: NativeRequest): Action {
  // The largest bodies come here, so the caller's rights and the number of items are checked before the schema walks one.
  checksOf(request, "append", { messages: [] });
  const { json } = request;
  checkItems("messages", [json], MAX_APPENDED_MESSAGES);
  const given = isRecord(json) && Array.isArray(json.messages) ? json.messages : [];
  for (const field of ["toolCalls", "attachments"]) checkItems(field, given, MAX_APPENDED_MESSAGES);
  return command(request, "append");
}

function pause(request: NativeRequest, paused: boolean): Action {
  const action = command(request, "pause", { paused });
  request.body(NoInput);
  return action;
}

function fork(request: NativeRequest): Action {
  // `Verbs` checks the id again, against the default limit.
  const maxIdChars = Math.min(request.limits.maxIdChars, HTTP_LIMITS.maxIdChars);
  const { id = newForkId(request.param("id"), maxIdChars), messageId } = request.body(ForkInput);
  const source = new Verbs(request.remote().link, request.user);
  return {
    needs: [...request.needs("read"), { action: "write", conversationId: id }],
    isLimited: true,
    run: async () => jsonResponse(await source.fork({ id, messageId })),
  };
}

function setStore(request: NativeRequest): Action {
  request.requireAdmin("write a store");
  const { data: value } = JsonValue.safeParse(request.json);
  if (value === undefined)
    throw new TurnlogError("invalid_request", "The body must be the store's new value, as JSON.");
  checkDepth(value, request.limits.maxJsonDepth);
  return command(request, "setStore", { name: request.param("name"), value });
}
