// The routes that change one conversation without running a turn.

import { Verbs } from "../../agent/verbs.ts";
import { TurnlogError } from "../../common/error.ts";
import { isRecord } from "../../common/json.ts";
import { HTTP_LIMITS, MAX_APPENDED_MESSAGES } from "../../common/limits.ts";
import { newForkId } from "../../features/fork/fork.ts";
import { AppendInput, ForkInput, TitleInput } from "../../kernel/events/inputs.ts";
import { checkDepth, withId } from "../../kernel/events/parse.ts";
import { JsonValue } from "../../kernel/events/values.ts";
import { jsonResponse } from "../port.ts";
import { checkItems } from "../posted.ts";
import type { Action } from "../route.ts";
import { command, type NativeRequest, type NativeRoute } from "./ops.ts";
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
    read: (request) => ({
      needs: request.needs("write"),
      isLimited: true,
      run: command(request, "setTitle", request.body(TitleInput)),
    }),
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
      needs: request.needs("erase"),
      run: (authorized) => command(request, "erase", { authorized })(),
    }),
  },
];

function append(request: NativeRequest): Action {
  request.requireAdmin("append messages");
  const { json } = request;
  checkItems("messages", [json], MAX_APPENDED_MESSAGES);
  const given = isRecord(json) && Array.isArray(json.messages) ? json.messages : [];
  for (const field of ["toolCalls", "attachments"]) checkItems(field, given, MAX_APPENDED_MESSAGES);
  const messages = request.body(AppendInput).messages.map(withId);
  return { needs: request.needs("write"), isLimited: true, run: command(request, "append", { messages }) };
}

/** Like a cancel, a pause has to work for someone who is over their limit. */
function pause(request: NativeRequest, paused: boolean): Action {
  request.requireAdmin("pause or resume a conversation");
  request.body(NoInput);
  return { needs: request.needs("write"), isLimited: !paused, run: command(request, "pause", { paused }) };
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
  return {
    needs: request.needs("write"),
    isLimited: true,
    run: command(request, "setStore", { name: request.param("name"), value }),
  };
}
