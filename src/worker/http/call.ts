import type * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { type HttpLimits, MAX_OWNER_CHARS } from "../../common/limits.ts";
import type { Input, Verb } from "../../conversation/commands.ts";
import { checkId, parseInput, withId } from "../../events/inputs.ts";
import type { User } from "../../events/values.ts";
import { parseCursor } from "../../log/feed.ts";
import { Remote } from "../stub.ts";
import type { StreamOptions, TurnVerb } from "../wire.ts";
import { readJson } from "./body.ts";
import type { AppContext, AppOptions } from "./options.ts";

/** One authenticated request, with what every route needs of it. */
export class Call<Env extends object = object> {
  readonly c: AppContext<Env>;
  readonly options: AppOptions<Env>;
  readonly limits: HttpLimits;
  readonly user: User;
  readonly owner: string;

  constructor(c: AppContext<Env>, options: AppOptions<Env>, limits: HttpLimits, { id, owner, admin, claims }: User) {
    if (typeof id !== "string" || (owner !== undefined && typeof owner !== "string")) {
      throw new TurnlogError("misconfigured", "`auth` must give a user whose `id`, and `owner` if any, is a string.");
    }
    this.c = c;
    this.options = options;
    this.limits = limits;
    // Only these fields reach the log, whatever else `auth` gave.
    this.user = { id, owner, admin, claims };
    this.owner = checkId("the user's id", owner ?? id, MAX_OWNER_CHARS);
  }

  /** A path parameter that is an id. */
  param(name: string): string {
    return checkId(name, this.c.req.param(name) ?? "", this.limits.maxIdChars);
  }

  /** The object of one of this owner's conversations: by default, the one in the path. */
  remote(conversationId: string = this.param("id")): Remote {
    const { binding, index } = this.options;
    return new Remote(binding(this.c.env), { owner: this.owner, conversationId }, index && true);
  }

  /** The body's JSON, or nothing if there is no body. */
  json(): Promise<unknown> {
    return readJson(this.c.req, this.limits.maxBodyBytes);
  }

  /** The body, checked. No body counts as `{}`. */
  async body<T>(schema: z.ZodType<T>): Promise<T> {
    const json = await this.json();
    return parseInput(schema, json === undefined ? {} : json, this.limits);
  }

  /** The named query parameters and `limit`, checked. Others are ignored. */
  query<T>(schema: z.ZodType<T>, ...names: string[]): T {
    const given = this.c.req.query();
    const fields = Object.fromEntries(names.map((name) => [name, given[name] || undefined]));
    return parseInput(schema, { ...fields, ...(given.limit && { limit: Number(given.limit) }) }, this.limits);
  }

  /** Whether an admin has asked for private events and fields. */
  get private(): boolean {
    const given = this.c.req.query("private")?.toLowerCase() || "0";
    const asked = given === "1" || given === "true";
    if (!asked && given !== "0" && given !== "false")
      throw new TurnlogError("invalid_request", "private: expected 1 or 0.");
    if (asked) this.requireAdmin("ask for ?private=1");
    return asked;
  }

  get wantsJson(): boolean {
    const accept = this.c.req.header("Accept")?.toLowerCase() ?? "";
    return accept.includes("application/json") && !accept.includes("text/event-stream");
  }

  get streamOptions(): StreamOptions {
    const { maxFollowers, heartbeatMs, stalledFollowerMs } = this.limits;
    // An EventSource keeps its address when it reconnects, so the header is the newer of the two.
    const header = this.c.req.header("Last-Event-ID");
    const after = header || this.c.req.query("after") || undefined;
    if (after !== undefined) parseCursor(after, undefined, header ? "Last-Event-ID" : "after");
    return { after, private: this.private, limits: { maxFollowers, heartbeatMs, stalledFollowerMs } };
  }

  requireAdmin(action: string): void {
    if (this.user.admin !== true) throw new TurnlogError("forbidden", `Only an admin may ${action}.`);
  }

  /** Call it before anything that can start a turn. */
  async askLimit(): Promise<void> {
    if (!this.options.limit) return;
    const answer = await this.options.limit(this.c, this.user);
    if (typeof answer === "object" ? answer.success : answer) return;
    throw new TurnlogError("rate_limited", "Too many turns (limit). Wait, then send the request again.");
  }

  command<V extends Verb>(verb: V, input: Input<V>): Promise<Response> {
    return this.remote().fetch({ op: "command", verb, input, user: this.user });
  }

  /** Runs a turn, and replies in the form that the request's headers ask for. */
  async turn<V extends TurnVerb>(verb: V, input: Input<V>, remote: Remote = this.remote()): Promise<Response> {
    const async = /\brespond-async\b/i.test(this.c.req.header("Prefer") ?? "");
    const reply = async ? "receipt" : this.wantsJson ? "result" : "stream";
    const { streamOptions, user } = this;
    await this.askLimit();
    return remote.fetch({ op: "turn", verb, input: withId(input), user, reply, ...streamOptions });
  }
}
