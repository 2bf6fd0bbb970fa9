// Reaching a conversation's object from a Worker.

import { sleep } from "../common/async.ts";
import { describeCause, isErrorCode, report, TurnlogError } from "../common/error.ts";
import { isRecord } from "../common/json.ts";
import type { Output, Verb } from "../conversation/commands.ts";
import type { ErrorInfo } from "../events/values.ts";
import { type Command, type ConversationInfo, type ObjectRequest, objectName } from "./wire.ts";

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

/** One conversation's object. */
export class Remote {
  readonly #binding: ConversationBinding;
  readonly #name: string;
  readonly #indexed: boolean | undefined;

  constructor(binding: ConversationBinding | undefined, info: ConversationInfo, indexed?: boolean) {
    this.#binding = checkBinding(binding);
    this.#name = objectName(info);
    this.#indexed = indexed;
  }

  /** The object's own response, which a route can pass on as it is. */
  fetch(request: ObjectRequest): Promise<Response> {
    const body = JSON.stringify({ ...request, indexed: this.#indexed });
    return withRetries(() => this.#stub().fetch("http://object/", { method: "POST", body }), isSafeToRepeat(request));
  }

  /** The command's output, or its refusal as a `TurnlogError`. */
  async command<V extends Verb>(command: Command<V>): Promise<Output<V>> {
    const response = await this.fetch({ op: "command", ...command });
    if (response.ok) return response.json();
    const { error } = await response.json<{ error: ErrorInfo }>();
    throw new TurnlogError(isErrorCode(error.code) ? error.code : "internal", error.message);
  }

  /** Opens the socket that an idle follower waits on. */
  watch(watcher: string, maxFollowers: number): Promise<Response> {
    const url = `http://object/?watcher=${watcher}&max=${maxFollowers}`;
    return withRetries(() => this.#stub().fetch(url, { headers: { Upgrade: "websocket" } }));
  }

  #stub(): ReturnType<ConversationBinding["getByName"]> {
    return this.#binding.getByName(this.#name);
  }
}

/** Whatever starts a turn has an id by now. These three could hit what came after their first try. */
function isSafeToRepeat(request: ObjectRequest): boolean {
  if (request.op !== "command") return true;
  return request.verb === "cancel" ? "turn" in request.input : request.verb !== "setStore" && request.verb !== "erase";
}
