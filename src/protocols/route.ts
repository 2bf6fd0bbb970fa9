// What a protocol is, and what its routes can use in the Worker.

import type { HonoRequest } from "hono";
import * as z from "zod";
import { TurnlogError } from "../common/error.ts";
import { isRecord } from "../common/json.ts";
import { type HttpLimits, MAX_PAGE_ITEMS } from "../common/limits.ts";
import type { Link } from "../features/link.ts";
import type { CommandName, Input, Output } from "../kernel/commands/command.ts";
import { checkId, parseInput } from "../kernel/events/parse.ts";
import {
  type Attachment,
  ErrorInfo,
  type NewFile,
  type Payload,
  payloadOf,
  type User,
} from "../kernel/events/values.ts";
import { parseCursor } from "../kernel/log/feed.ts";
import type { ConversationList, ListedConversation } from "../kernel/log/messages.ts";
import type { ConversationPort, Parking, StreamOptions } from "./port.ts";
import { checkItems } from "./posted.ts";

/**
 * What a Worker asks of an object. A deploy leaves old objects running beside new Workers for minutes, so an op may
 * gain fields, but its name and its fields never change their meaning.
 */
export interface Op extends Parking {
  op: string;
}

export interface Command<V extends CommandName = CommandName> {
  verb: V;
  input: Input<V>;
  user: User | undefined;
}

/** A wire format. `Name` names the bodies that its routes take and give. */
export interface Protocol<Own extends Op = Op, Name extends string = string> {
  routes: Route<Own, Name | keyof ReturnType<typeof commonSchemas>>[];
  /** Called only for the OpenAPI document, so the schemas cost nothing at start-up. */
  schemas(): Record<Name, z.ZodType>;
  /** The ops that its routes send, and `serve` answers in the object. */
  ops: Own["op"][];
  serve(conversation: ConversationPort, request: Own): Promise<Response>;
}

/** One route: how it is served, and how the OpenAPI document describes it. */
export interface Route<Own extends Op = Op, Name extends string = string> {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  operationId: string;
  summary: string;
  needsIndex?: boolean;
  parameters?: Parameter[];
  /** The name of the body's schema. If this is absent, no JSON is read. */
  body?: Name;
  /**
   * If the body is over `maxBodyBytes`, this many of its last `messages` are kept. If this is absent, such a body is
   * refused.
   */
  keptMessages?: number;
  /** The request's body, or that of a 200, is a file. */
  file?: "taken" | "given";
  /** What each line of a 200 in JSON Lines holds. */
  lines?: string;
  /** The JSON of a 200, and of a 202. */
  json?: Name;
  accepted?: Name;
  /** What each frame of a 200 stream holds. */
  stream?: string;
  /** When the reply is 204. */
  empty?: string;
  /** Checks the request, and says what it asks for. Nothing is done yet, so that middleware can still refuse it. */
  read(request: RouteRequest<Own>): Action;
}

/** Something that a request would do, as `authorize` is asked about it. */
export type Access =
  | { action: "list"; conversationId?: undefined; message?: undefined }
  | {
      action: "read" | "write" | "answer" | "erase";
      conversationId: string;
      /** With `write`: the message that is sent, or the new text of one that is edited. */
      message?: Payload & { id?: string };
    };

export interface Action {
  /** All that `authorize` has to allow. */
  needs: Access[];
  /** Whether it can cost money or storage, and so has to pass `limit`. */
  isLimited?: boolean;
  /** `isGranted` says that `authorize` gave `true` for all of `needs`, and did not just leave the default. */
  run(isGranted: boolean): Promise<Response>;
}

export function notAllowed(action: Access["action"]): TurnlogError {
  return new TurnlogError("forbidden", `This user may not do that here (authorize: ${action}).`);
}

/** The access that a write needs. If `input` is a message or an edit, `authorize` is shown that too. */
export function writing(conversationId: string, input: object & Partial<Payload> & { id?: string }): Access {
  const { id, content, ...rest } = input;
  const message = content === undefined ? undefined : { id, ...payloadOf({ ...rest, content }) };
  return { action: "write", conversationId, ...(message && { message }) };
}

/** A conversation's object, from the Worker. */
export interface RemoteConversation<Own extends Op = Op> {
  /** For an operation that takes more than one command, such as a fork. */
  readonly link: Link;
  /** The object's own response, which a route can pass on as it is. */
  fetch(request: Own): Promise<Response>;
  /** The command's output, or its refusal as a `TurnlogError`. */
  command<V extends CommandName>(command: Command<V>): Promise<Output<V>>;
  /** Streams a file to the object. The `url` that it gives is without the path that the app is mounted at. */
  upload(file: NewFile, user: User | undefined): Promise<Attachment>;
  /** Streams the whole conversation. While it is idle, the Worker holds the stream and the object sleeps. */
  follow(request: Own): Promise<Response>;
  /**
   * Like `fetch`, but if the turn is asleep, the Worker waits for it and then sends the request that `again` gives.
   * Past `maxWaits`, a message that `wasAccepted` gets its receipt instead. The `input` of such a request is deleted
   * once it is sent, so that the wait holds no body.
   */
  wait(request: Own, again: (turn: string) => Own, wasAccepted?: boolean): Promise<Response>;
}

/** The conversations of one owner. */
export interface OwnerConversations<Own extends Op = Op> {
  get(conversationId: string): RemoteConversation<Own>;
  list(limit: number, before?: string, order?: ListOrder): Promise<IndexPage>;
  entry(conversationId: string): Promise<ListedConversation | undefined>;
  rename(conversationId: string, title: string): Promise<ListedConversation | undefined>;
  /** What `authorize` returns. With undefined, the default rule applies. */
  allows(access: Access): Promise<boolean | undefined>;
}

export type ListOrder = "created" | "updated";

export interface IndexPage extends ConversationList {
  /** Each entry's place in the order of creation. */
  positions: number[];
}

/** One authenticated request, with what every route needs of it. */
export class RouteRequest<Own extends Op = Op> {
  readonly http: HonoRequest;
  readonly limits: HttpLimits;
  readonly user: User;
  readonly conversations: OwnerConversations<Own>;
  /** The body's JSON, unchecked, or nothing if there is no body. */
  json: unknown;
  /** The path that the app is mounted at, or "". */
  readonly base: string;
  /** Aborts when the user's credentials expire, if they do. */
  readonly expiry: AbortSignal | undefined;
  #leave: (() => void) | undefined;

  constructor(
    http: HonoRequest,
    limits: HttpLimits,
    user: User,
    conversations: OwnerConversations<Own>,
    base: string,
    expiry?: AbortSignal,
  ) {
    this.expiry = expiry;
    this.base = base;
    this.http = http;
    this.limits = limits;
    this.user = user;
    this.conversations = conversations;
  }

  /** Whether the body has reserved memory that other requests may be waiting for. */
  get isLarge(): boolean {
    return this.#leave !== undefined;
  }

  hold(leave: () => void): void {
    this.#leave = leave;
  }

  /** Drops a large body and releases its memory. The request itself may stay open for days. */
  release(): void {
    if (!this.#leave) return;
    this.#leave();
    this.#leave = this.json = undefined;
    this.http.bodyCache = {};
  }

  /** A path parameter that is an id. */
  param(name: string): string {
    return checkId(name, this.http.param(name) ?? "", this.limits.maxIdChars);
  }

  /** The object of one of this owner's conversations: by default, the one in the path. */
  remote(conversationId: string = this.param("id")): RemoteConversation<Own> {
    return this.conversations.get(conversationId);
  }

  /** The `needs` of a request that does one thing to the conversation in its path. */
  needs(action: Exclude<Access["action"], "list">): Access[] {
    return [{ action, conversationId: this.param("id") }];
  }

  /** Checks the body, with `params` from the path added to it. No body counts as `{}`. */
  body<T>(schema: z.ZodType<T>, params?: object): T {
    const { json = {} } = this;
    checkItems("attachments", [json]);
    const repeated = Object.keys(params ?? {}).find((key) => isRecord(json) && json[key] != null);
    if (repeated)
      throw new TurnlogError("invalid_request", `${repeated}: this belongs in the path, and not in the body.`);
    return parseInput(schema, params && isRecord(json) ? { ...json, ...params } : json, this.limits);
  }

  /** The named query parameters and `limit`, checked. Others are ignored. */
  query<T>(schema: z.ZodType<T>, ...names: string[]): T {
    const given = this.http.query();
    const fields = Object.fromEntries(names.map((name) => [name, given[name] || undefined]));
    return parseInput(schema, { ...fields, ...(given.limit && { limit: Number(given.limit) }) }, this.limits);
  }

  /** Whether an admin has asked for private events and fields. */
  get private(): boolean {
    const given = this.http.query("private")?.toLowerCase() || "0";
    const asked = given === "1" || given === "true";
    if (!asked && given !== "0" && given !== "false")
      throw new TurnlogError("invalid_request", "private: expected 1 or 0.");
    if (asked) this.requireAdmin("ask for ?private=1");
    return asked;
  }

  get wantsJson(): boolean {
    const accept = this.http.header("Accept")?.toLowerCase() ?? "";
    return accept.includes("application/json") && !accept.includes("text/event-stream");
  }

  get streamOptions(): StreamOptions & { private: boolean } {
    const { maxFollowers, heartbeatMs, stalledFollowerMs } = this.limits;
    // An EventSource keeps its address when it reconnects, so the header is the newer of the two.
    const header = this.http.header("Last-Event-ID");
    const after = header || this.http.query("after") || undefined;
    if (after !== undefined) parseCursor(after, undefined, header ? "Last-Event-ID" : "after");
    return { after, private: this.private, limits: { maxFollowers, heartbeatMs, stalledFollowerMs } };
  }

  requireAdmin(action: string): void {
    if (this.user.admin !== true) throw new TurnlogError("forbidden", `Only an admin may ${action}.`);
  }
}

/** A query parameter or a header, as OpenAPI has it. */
export interface Parameter {
  name: string;
  in: "query" | "header";
  description: string;
  schema: object;
}

export function parameter(name: string, description: string, rest?: Partial<Parameter>): Parameter {
  return { name, in: "query", description, schema: { type: "string" }, ...rest };
}

export const LIMIT: Parameter = parameter("limit", "Items in a page.", {
  schema: { type: "integer", minimum: 1, maximum: MAX_PAGE_ITEMS },
});
export const BEFORE: Parameter = parameter("before", "The `before` of the previous page.");
export const PRIVATE: Parameter = parameter("private", "Adds private events and fields. Admins only.", {
  schema: { enum: ["1", "true"] },
});
export const AFTER: Parameter = parameter("after", "The cursor to go on from.");

export function commonSchemas(): Record<"Value" | "Error" | "Cancelled", z.ZodType> {
  return {
    Value: z.unknown(),
    Error: z.object({ error: ErrorInfo }),
    Cancelled: z.object({ cancelled: z.array(z.string()) }),
  };
}
