// Reaching a conversation's object from a Worker, for routes and for server code.

import { Verbs } from "../agent/verbs.ts";
import { sleep } from "../common/async.ts";
import { describeCause, isErrorCode, report, TurnlogError } from "../common/error.ts";
import { isRecord, type Json } from "../common/json.ts";
import { HTTP_LIMITS, type HttpLimits, MAX_OWNER_CHARS } from "../common/limits.ts";
import type { Output, Verb } from "../conversation/commands.ts";
import { checkId, type EventsQuery } from "../events/inputs.ts";
import type { ErrorInfo } from "../events/values.ts";
import type { EventPage, Receipt } from "../log/pages.ts";
import { jsonResponse } from "../protocols/port.ts";
import type { Command, Op, RemoteConversation } from "../protocols/route.ts";
import { relay, type Watched } from "./watcher.ts";
import { type ConversationInfo, type ObjectRequest, objectName, PARKED_HEADER } from "./wire.ts";

/** The Durable Object binding of a class that extends `ConversationObject`. */
export interface ConversationBinding {
  getByName(name: string): { fetch(url: string, init?: RequestInit): Promise<Response> };
}

const MAX_ATTEMPTS = 4;
const RETRY_DELAY_MS = 100;

export function checkBinding<Binding extends { getByName: unknown }>(binding: Binding | undefined): Binding {
  if (typeof binding?.getByName === "function") return binding;
  throw new TurnlogError(
    "misconfigured",
    "A Durable Object binding is missing: add it under [durable_objects] in wrangler.toml, by the name that your code reads from env.",
  );
}

/** Makes a call to an object. `call` takes a new stub each time, because one that has thrown may stay broken. */
export async function withRetries<T>(call: () => Promise<T>, isSafe = true): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call();
    } catch (error) {
      // A refusal keeps its fields across RPC, but not its class.
      if (isRecord(error) && error.name === "TurnlogError" && typeof error.code === "string" && isErrorCode(error.code))
        throw new TurnlogError(error.code, `${error.message}`);
      const transient = isRecord(error) && (error.retryable || error.durableObjectReset) && !error.overloaded;
      if (!transient || !isSafe || attempt === MAX_ATTEMPTS) {
        report("object_unreachable", { cause: describeCause(error) });
        throw new TurnlogError("unavailable", "The conversation is overloaded or restarting. Send the request again.");
      }
      await sleep(RETRY_DELAY_MS * 2 ** attempt * Math.random());
    }
  }
}

interface RemoteOptions {
  limits?: HttpLimits;
  indexed?: boolean;
  /** Aborts when nobody is left to wait for. */
  signal?: AbortSignal;
}

/** One conversation's object. */
export class Remote implements RemoteConversation, Watched {
  readonly limits: HttpLimits;
  readonly signal: AbortSignal | undefined;
  readonly #binding: ConversationBinding;
  readonly #name: string;
  readonly #indexed: boolean | undefined;

  constructor(binding: ConversationBinding | undefined, info: ConversationInfo, options: RemoteOptions = {}) {
    this.limits = options.limits ?? HTTP_LIMITS;
    this.signal = options.signal;
    this.#binding = checkBinding(binding);
    this.#name = objectName(info);
    this.#indexed = options.indexed;
  }

  fetch(request: ObjectRequest): Promise<Response> {
    const body = JSON.stringify({ ...request, indexed: this.#indexed });
    return withRetries(() => this.#stub().fetch("http://object/", { method: "POST", body }), isSafeToRepeat(request));
  }

  async command<V extends Verb>(command: Command<V>): Promise<Output<V>> {
    const request = { op: "command", ...command };
    const response = await this.wait(request, () => request);
    if (response.ok) return response.json();
    const { error } = await response.json<{ error: ErrorInfo }>();
    throw new TurnlogError(isErrorCode(error.code) ? error.code : "internal", error.message);
  }

  follow(request: Op): Promise<Response> {
    return relay(this, request);
  }

  async wait(request: Op, again: (turn: string) => Op, wasAccepted = false): Promise<Response> {
    const response = await this.fetch({ ...request, mayPark: true });
    const mark = response.headers.get(PARKED_HEADER);
    if (mark === null) return response;
    const receipt = await response.json<Receipt>();
    const reply = await relay(this, { ...again(receipt.turn), mayPark: true, mark });
    return wasAccepted && reply.status === 429 ? jsonResponse(receipt, 202) : reply;
  }

  watch(watcher: string, isWait: boolean): Promise<Response> {
    const { maxFollowers, maxWaits } = this.limits;
    const url = `http://object/?watcher=${watcher}&max=${isWait ? `${maxWaits}&wait` : maxFollowers}`;
    return withRetries(() => this.#stub().fetch(url, { headers: { Upgrade: "websocket" } }));
  }

  #stub(): ReturnType<ConversationBinding["getByName"]> {
    return this.#binding.getByName(this.#name);
  }
}

/** Whatever starts a turn has an id by now. These three could hit what came after their first try. */
function isSafeToRepeat({ verb, input = {} }: ObjectRequest): boolean {
  return verb === "cancel" ? "turn" in input : verb !== "setStore" && verb !== "erase";
}

/** A stored conversation, as server code sees it. */
export class ConversationHandle<Output = Json> extends Verbs<Output> {
  /** A page of the log: `readEvents`, by the name of its route. */
  events(query?: EventsQuery): Promise<EventPage> {
    return this.readEvents(query);
  }
}

/**
 * Gives server code, such as a webhook or a cron handler, the verbs of one conversation. It acts as the owner,
 * unless `as(user)` says otherwise, and passes neither `auth` nor `limit`.
 *
 * @example
 * await conversation(env.CONVERSATION, { owner: "acme", id: ticketId }).send({ id: deliveryId, content });
 */
export function conversation<Output = Json>(
  binding: ConversationBinding,
  which: { owner: string; id: string },
): ConversationHandle<Output> {
  const remote = new Remote(binding, {
    owner: checkId("owner", which.owner, MAX_OWNER_CHARS),
    conversationId: checkId("id", which.id),
  });
  return new ConversationHandle({
    run: (verb, input, user) => remote.command({ verb, input, user }),
    upload: () => Promise.reject(new TurnlogError("unavailable", "Not yet.")),
    download: () => Promise.reject(new TurnlogError("unavailable", "Not yet.")),
  });
}
