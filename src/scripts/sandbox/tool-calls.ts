// A script's tool calls, from when it asks for one until it is given the outcome.

import type { Json } from "../../common/json.ts";
import { nearestTools } from "../../kernel/calls/tool-names.ts";
import { HostError, type ScriptHost, type TakeOutcome } from "./host.ts";
import { errorReply, type Reply } from "./messages.ts";

export function unknownTool(name: string, names: readonly string[]): HostError {
  const nearest = nearestTools(
    name,
    names.map((other) => ({ name: other })),
  );
  const advice =
    names.length > 0
      ? `The nearest names are: ${nearest.join(", ")}. Object.keys(tools) lists all ${names.length}.`
      : "This script has no tools.";
  return new HostError("invalid_call", `There is no tool named ${JSON.stringify(name.slice(0, 100))}. ${advice}`);
}

/** The host's promises can outlive a run, and they refer to this object. So it must not refer to the engine. */
export class ToolCalls {
  readonly #tools: ScriptHost["tools"];
  #unstarted: { id: number; name: string; params: Json }[] = [];
  #started = 0;
  /** The indexes of the calls whose outcome the script has not been given. */
  readonly #open = new Set<number>();
  /** In the order in which the host's promises settled. */
  #settled: { index: number; id: number; take: TakeOutcome }[] = [];
  #wake = (): void => {};

  constructor(tools: ScriptHost["tools"]) {
    this.#tools = tools;
  }

  get unfinished(): number[] {
    return [...this.#open];
  }

  get openCount(): number {
    return this.#open.size;
  }

  add(id: number, name: string, params: Json): void {
    this.#unstarted.push({ id, name, params });
  }

  /** Starts the added calls in one synchronous batch, so that the host can treat them as started together. */
  start(): void {
    for (const { id, name, params } of this.#unstarted.splice(0)) {
      const index = this.#started++;
      this.#open.add(index);
      const settle = (take: TakeOutcome): void => {
        this.#settled.push({ index, id, take });
        this.#wake();
      };
      const reject = (error: unknown): void =>
        settle(() => {
          throw error;
        });
      try {
        this.#tools.call(name, params, index).then(settle, reject);
      } catch (error) {
        Promise.reject(error).catch(reject);
      }
    }
  }

  /** Resolves when `takeReply` has something to give. Only the promise of the latest call resolves. */
  whenSettled(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#wake = resolve;
    if (this.#settled.length > 0) resolve();
    return promise;
  }

  takeReply(): Reply | undefined {
    const next = this.#settled.shift();
    if (!next) return undefined;
    this.#open.delete(next.index);
    try {
      return { id: next.id, value: next.take() };
    } catch (error) {
      return errorReply(next.id, error);
    }
  }
}
