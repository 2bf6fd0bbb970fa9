// A script's tool calls, from when it asks for one until it is given the outcome.

import type { Json } from "../../common/json.ts";
import { HostError, type ScriptHost } from "./host.ts";
import { errorReply, type Reply } from "./messages.ts";

const MAX_SUGGESTIONS = 20;

/** The error for a tool that does not exist. It lists the tools, starting with those whose names are most alike. */
export function unknownTool(name: string, names: readonly string[]): HostError {
  const letters = (text: string): string => text.toLowerCase().replace(/[^a-z0-9]/g, "");
  const shown = name.slice(0, 100);
  const wanted = letters(shown);
  const pairs = Array.from(wanted.slice(1), (_, at) => wanted.slice(at, at + 2));
  const closest = names
    .map((other) => ({ other, text: letters(other) }))
    .map(({ other, text }) => ({
      other,
      likeness: pairs.filter((pair) => text.includes(pair)).length / (text.length + wanted.length + 1),
    }))
    .sort((a, b) => b.likeness - a.likeness)
    .slice(0, MAX_SUGGESTIONS)
    .map(({ other }) => other);
  const more = names.length > closest.length ? ` Object.keys(tools) lists all ${names.length}.` : "";
  const advice =
    names.length > 0 ? `The closest names are: ${closest.join(", ")}.${more}` : "This script has no tools.";
  return new HostError("unknown_tool", `There is no tool named ${JSON.stringify(shown)}. ${advice}`);
}

/** The host's promises can outlive a run, and they refer to this object. So it must not refer to the engine. */
export class ToolCalls {
  readonly #tools: ScriptHost["tools"];
  #unstarted: { id: number; name: string; params: Json }[] = [];
  #started = 0;
  /** The indexes of the calls whose outcome the script has not been given. */
  readonly #open = new Set<number>();
  /** In the order in which the host's promises settled. */
  #settled: { index: number; toReply(): Reply }[] = [];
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
      const settle = (toReply: () => Reply): void => {
        this.#settled.push({ index, toReply });
        this.#wake();
      };
      const reject = (error: unknown): void => settle(() => errorReply(id, error));
      try {
        this.#tools.call(name, params, index).then((value) => settle(() => ({ id, value })), reject);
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
    this.#tools.onDeliver?.(next.index);
    return next.toReply();
  }
}
