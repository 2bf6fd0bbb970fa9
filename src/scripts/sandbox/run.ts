// Runs a script from its start until it returns, fails, or is dropped while it waits for tools.
//
// A script that runs again must make the same calls, so the only thing that may steer it from outside is the order in
// which its tool calls settle, which the caller records. These rules remove every other influence:
//
// 1. The script is given one reply at a time, and runs until its job queue is empty before it is given the next.
// 2. Reads and writes (`results` and `files`) are served one at a time, in the order of asking, and before any tool's
//    outcome. So a read always wins a race with a tool call, however slow the read is.
// 3. When no read or write is left, the tool calls that the script has asked for start together.
// 4. Only then is the script given a tool's outcome: the earliest one to have settled.
//
// The script cannot observe a pause, its clock stands still, and `Math.random` depends on the seed alone.

import { abortable, within } from "../../common/async.ts";
import type { Json } from "../../common/json.ts";
import { Engine } from "./engine.ts";
import type { ScriptHost } from "./host.ts";
import { Inbox, type Request } from "./inbox.ts";
import { limitFailure, resolveLimits, ScriptFailed, type ScriptFailure, type ScriptLimits } from "./limits.ts";
import { errorReply, type Reply } from "./messages.ts";
import { batchReply, Readers } from "./readers.ts";
import { Slot } from "./slot.ts";
import { ToolCalls, unknownTool } from "./tool-calls.ts";

/** How often an idle script looks whether another script needs its slot. */
const IDLE_POLL_MS = 50;
/** About how fast a script runs again. */
const FUEL_PER_MS = 10;

export interface ScriptOptions {
  /** The body of an async function, or one function. It may be in a Markdown fence. */
  code: string;
  host: ScriptHost;
  /** What the script's clock shows throughout, in milliseconds since 1970. Its time zone is UTC. */
  now: number;
  /** Decides the values of `Math.random`. */
  seed: string;
  /** Scripts with the same owner, such as a conversation, run one at a time. Default: the seed. */
  owner?: string;
  limits?: Partial<ScriptLimits>;
  /** Stops the script, and rejects `runScript` with the signal's reason. */
  signal?: AbortSignal;
  /** Is called each time the script can do nothing until a tool call settles. */
  onIdle?(): void;
}

type Ending =
  | { status: "returned"; value: Json | undefined }
  | { status: "failed"; error: ScriptFailure }
  /** The script left memory while it waited for tools. Run it again once one of them has settled. */
  | { status: "dropped" };

export type ScriptOutcome = Ending & {
  logs: string[];
  /** The indexes of the started calls whose outcome the script was not given, such as the losers of a race. */
  unfinishedCalls: number[];
  fuelUsed: number;
};

/**
 * Runs a script in a new instance of QuickJS, once the isolate has room for it. A script's own failure is an outcome.
 * The promise rejects only if `signal` aborts, or if a host function fails with something other than a `HostError`.
 *
 * @example
 * const outcome = await runScript({ code: "return await tools.add({ a: 1, b: 2 })", host, now, seed: toolCallId });
 */
export async function runScript(options: ScriptOptions): Promise<ScriptOutcome> {
  return new Run(options).toEnd();
}

class Run {
  readonly #options: ScriptOptions;
  readonly #limits: ScriptLimits;
  readonly #signal: AbortSignal;
  readonly #slot: Slot;
  readonly #calls: ToolCalls;
  readonly #inbox: Inbox;
  readonly #engine: Engine;
  readonly #readers = new Readers();

  constructor(options: ScriptOptions) {
    const { host, now, seed } = options;
    this.#options = options;
    this.#limits = resolveLimits(options.limits);
    this.#signal = options.signal ?? new AbortController().signal;
    this.#slot = new Slot(options.owner ?? seed, this.#signal);
    this.#calls = new ToolCalls(host.tools);
    this.#inbox = new Inbox(this.#limits, host.tools.has, this.#calls);
    this.#engine = new Engine({
      limits: this.#limits,
      now,
      seed,
      signal: this.#signal,
      slot: this.#slot,
      onMessage: (message, data) => {
        const size = this.#inbox.receive(message, data);
        if (this.#inbox.returned) this.#engine.stop();
        else this.#engine.charge(size);
      },
    });
  }

  async toEnd(): Promise<ScriptOutcome> {
    let ending: Ending;
    try {
      if (this.#options.code.length > this.#limits.codeChars)
        throw new ScriptFailed(limitFailure("codeChars", this.#limits));
      await this.#slot.take();
      ending = await this.#run();
    } catch (error) {
      if (!(error instanceof ScriptFailed)) throw error;
      ending = { status: "failed", error: error.failure };
    } finally {
      this.#engine.dispose();
      this.#slot.release();
      this.#readers.closeAll();
    }
    const { fuelUsed } = this.#engine;
    return { ...ending, logs: this.#inbox.logs, unfinishedCalls: this.#calls.unfinished, fuelUsed };
  }

  async #run(): Promise<Ending> {
    await this.#engine.start(this.#options.code, this.#options.host.tools.names);
    for (;;) {
      this.#signal.throwIfAborted();
      if (this.#inbox.returned) return this.#finish(this.#inbox.returned.value);
      const request = this.#inbox.requests.shift();
      if (request) {
        // Reading a text can fail after some of its pieces.
        await this.#engine
          .deliver(await this.#reply(request))
          .catch((error: unknown) => this.#engine.deliver(errorReply(request.id, error)));
        continue;
      }
      this.#calls.start();
      if (this.#calls.openCount === 0) {
        const message = "The script awaits a promise that nothing will settle. A script has no timers or events.";
        throw new ScriptFailed({ kind: "stuck", message });
      }
      const reply = this.#calls.takeReply();
      if (reply) await this.#engine.deliver(reply);
      else if (!(await this.#waitForTool())) return { status: "dropped" };
    }
  }

  /** Writes and calls that the script did not await still happen, as they would in any JavaScript runtime. */
  async #finish(value: Json | undefined): Promise<Ending> {
    for (const request of this.#inbox.requests) {
      if (request.type !== "write" && request.type !== "call") continue;
      const reply = await this.#reply(request);
      if ("error" in reply) throw new ScriptFailed({ kind: "thrown", ...reply.error });
    }
    this.#calls.start();
    return { status: "returned", value };
  }

  /** Whether a tool call settled before the script had to give up its slot. */
  async #waitForTool(): Promise<boolean> {
    const { promise, resolve } = Promise.withResolvers<boolean>();
    void this.#calls.whenSettled().then(() => resolve(true));
    const woken = abortable(promise, this.#signal);
    const waitFor = (delayMs: number): Promise<boolean | undefined> => within(woken, delayMs, () => undefined);
    // A recorded result comes within a few microtasks, and does not make the script idle.
    let hasSettled = await waitFor(0);
    if (hasSettled === undefined) this.#options.onIdle?.();
    // A script keeps its slot for at least as long as running it again would take, which bounds the cost of reruns.
    const rerunMs = this.#engine.fuelUsed / FUEL_PER_MS;
    for (let idleMs = 0; hasSettled === undefined; idleMs += IDLE_POLL_MS) {
      if (idleMs >= this.#limits.idleMs || (idleMs > rerunMs && this.#slot.isContended())) resolve(false);
      hasSettled = await waitFor(IDLE_POLL_MS);
    }
    return hasSettled;
  }

  async #reply(request: Request): Promise<Reply> {
    try {
      return await abortable(this.#serve(request), this.#signal);
    } catch (error) {
      return errorReply(request.id, error);
    }
  }

  async #serve(request: Request): Promise<Reply> {
    const { tools, results, files } = this.#options.host;
    const { id } = request;
    switch (request.type) {
      case "call":
        throw unknownTool(request.name, tools.names);
      case "result":
        return { id, value: await results.get(request.name) };
      case "list":
        return { id, value: await files.list() };
      case "text":
        return { id, pieces: files.text(request.name) };
      case "write":
        return { id, value: await files.write(request.name, request.data ?? "") };
      case "lines":
        return batchReply(id, await this.#readers.open(id, () => files.lines(request.name)));
      case "rows":
        return batchReply(id, await this.#readers.open(id, () => files.rows(request.name, { sheet: request.sheet })));
      case "next":
        return batchReply(id, await this.#readers.next(request.reader));
      case "close":
        this.#readers.close(request.reader);
        return { id, value: null };
    }
  }
}
