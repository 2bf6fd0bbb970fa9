// One instance of QuickJS, whose fuel and memory are bounded and which lets other work run between slices of its own.

import { EvalFlags, Intrinsics, JSException, type JSValueHandle, QuickJS } from "quickjs-wasi";
import { build } from "#script-engine";
import { sleep } from "../../common/async.ts";
import type { RunJobs } from "./build.ts";
import { jsonParts } from "./json-parts.ts";
import { limitFailure, ScriptFailed, type ScriptFailure, type ScriptLimits } from "./limits.ts";
import type { Reply } from "./messages.ts";
import { PRELUDE } from "./prelude.ts";
import type { Slot } from "./slot.ts";
import { toFunctionSource } from "./source.ts";

/** The work between two pauses: about 10 ms. */
const SLICE_FUEL = 100;
/** The engine cannot pause while the host calls into it, as to compile or to copy a string. Such a call gets this much. */
const MAX_UNPAUSED_FUEL = 2_000;
/** After a failure, QuickJS gets this much to reach its own interrupt, which tells the line. A trap does not. */
const GRACE_FUEL = 100;
/** The host's work on a text that crosses the border is charged too, so that it also leads to pauses and has an end. */
const CHARS_PER_FUEL = 2_000;
const FUEL_PER_CROSSING = 0.25;
const FUEL_PER_CLOCK_READ = 0.01;
const PAGE_BYTES = 65_536;
const [GO_ON, PAUSE, REFUSE] = [0, 1, 2];
const SCRIPT_FILE = "script";

export interface EngineOptions {
  limits: ScriptLimits;
  now: number;
  seed: string;
  signal: AbortSignal;
  slot: Slot;
  /** Is given what prelude.ts sends. The handles are valid only during the call. It may throw `ScriptFailed`. */
  onMessage(message: JSValueHandle | undefined, data: JSValueHandle | undefined): void;
}

/** The innermost line of the script in one of QuickJS's stack traces. */
export function lineIn(stack: string | undefined): number | undefined {
  const line = new RegExp(`[ (]${SCRIPT_FILE}:(\\d+)`).exec(stack ?? "")?.[1];
  return line === undefined ? undefined : Number(line);
}

/** QuickJS seeds `Math.random` with the clock's microseconds at its start. This gives such a time, in nanoseconds. */
async function seedingTime(seed: string): Promise<bigint> {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(seed));
  return new DataView(hash).getBigUint64(0) >> 1n;
}

export class Engine {
  fuelUsed = 0;
  readonly #options: EngineOptions;
  #vm: QuickJS | undefined;
  #guest: JSValueHandle | undefined;
  #runJobs: RunJobs = () => 0;
  /** The fuel used when the host began the call into the engine that it is making. Unset while jobs run. */
  #directCallAtFuel: number | undefined = 0;
  #pausedAtFuel = 0;
  #memoryBytes = 0;
  /** Set when the script must run no further: because it failed, or without a failure because it has returned. */
  #stop: { atFuel: number; failure: ScriptFailure | undefined } | undefined;

  constructor(options: EngineOptions) {
    this.#options = options;
  }

  /** Compiles `code`, and runs it until it waits or ends. Throws `ScriptFailed` if the script fails. */
  async start(code: string, toolNames: readonly string[]): Promise<void> {
    const vm = await this.#instantiate();
    await this.#guarded(vm, () => {
      const send = vm.newFunction("send", (message, data) => {
        this.#receive(message, data);
        return vm.undefined;
      });
      const settings = vm.newString(JSON.stringify({ toolNames, iteratesByHand: code.includes("asyncIterator") }));
      this.#guest = vm.callFunction(vm.evalCode(PRELUDE, "prelude"), vm.undefined, send, settings);
      this.#callGuest(vm, "start", this.#compile(vm, code));
    });
  }

  /** Gives the script one reply, and runs it until it waits or ends. Throws `ScriptFailed` if the script fails. */
  async deliver(reply: Reply): Promise<void> {
    const vm = this.#vm;
    if (!vm) throw new Error("The script engine is not running.");
    const isError = "error" in reply;
    let count = 0;
    for await (const value of "pieces" in reply ? reply.pieces : [isError ? reply.error : reply.value]) {
      for (const { json, path } of jsonParts(value)) {
        this.charge(json.length);
        await this.#guarded(vm, () =>
          this.#callGuest(vm, "append", vm.newString(json), vm.newString(JSON.stringify(path)), vm.newNumber(count++)),
        );
      }
    }
    const joined = "value" in reply ? reply.joinedItems : undefined;
    if (joined) this.charge(joined.length);
    await this.#guarded(vm, () => {
      const items = joined === undefined ? [] : [vm.newString(joined)];
      this.#callGuest(vm, "settle", vm.newNumber(reply.id), vm.newNumber(Number(isError)), ...items);
    });
  }

  /** Charges fuel for a text of this length that crosses the border. */
  charge(chars: number): void {
    this.#spend(FUEL_PER_CROSSING + chars / CHARS_PER_FUEL);
  }

  /** Runs no more of the script. The first call decides whether it has failed, and why. */
  stop(failure?: ScriptFailure): void {
    this.#stop ??= { atFuel: this.fuelUsed, failure };
  }

  /** Lets go of the instance, so that its memory can be collected even if something still refers to this object. */
  dispose(): void {
    this.#vm?.dispose();
    this.#vm = this.#guest = undefined;
    this.#runJobs = () => 0;
  }

  async #instantiate(): Promise<QuickJS> {
    const { now, seed } = this.#options;
    let timeNs = await seedingTime(seed);
    this.#vm = await QuickJS.create({
      wasm: await build.module(),
      intrinsics: Intrinsics.ALL & ~(Intrinsics.PERFORMANCE | Intrinsics.WEAK_REF),
      timezoneOffset: 0,
      interruptHandler: () => this.#stop !== undefined,
      wasi: (memory) => ({
        ...build.imports(() => this.#pause()),
        provide: (runJobs: RunJobs) => {
          this.#runJobs = runJobs;
        },
        spend_fuel: (fuel: number) => this.#onFuelSpent(fuel),
        grow_memory: (pages: number) => this.#onGrow(pages * PAGE_BYTES),
        clock_time_get: (_clock: number, _precision: bigint, address: number) => {
          this.#spend(FUEL_PER_CLOCK_READ);
          new DataView(memory.buffer).setBigUint64(address, timeNs, true);
          return 0;
        },
      }),
    });
    timeNs = BigInt(Math.floor(now)) * 1_000_000n;
    return this.#vm;
  }

  #compile(vm: QuickJS, code: string): JSValueHandle {
    const source = toFunctionSource(code, (program) => {
      try {
        vm.evalCode(program, SCRIPT_FILE, EvalFlags.COMPILE_ONLY).dispose();
        return true;
      } catch (error) {
        if (!(error instanceof JSException)) throw error;
        error.dispose();
        return false;
      }
    });
    try {
      return vm.evalCode(source, SCRIPT_FILE);
    } catch (error) {
      if (!(error instanceof JSException)) throw error;
      // An unclosed bracket is noticed only in the wrapper's last line, which the model did not write.
      const line = Math.min(lineIn(error.stack) ?? 1, code.trimEnd().split("\n").length);
      const message = `${describe(error)}. The code must be plain JavaScript, with no TypeScript, imports or prose.`;
      throw new ScriptFailed({ kind: "syntax", message, line });
    }
  }

  /** Calls one of the prelude's functions, and frees `args`. */
  #callGuest(vm: QuickJS, name: string, ...args: JSValueHandle[]): void {
    this.#directCallAtFuel = this.fuelUsed;
    this.#guest?.getProp(name).consume((method) => vm.callFunction(method, vm.undefined, ...args).dispose());
    for (const arg of args) arg.dispose();
  }

  /** Runs `prepare` and then every job, and turns each way in which the engine can break into a `ScriptFailed`. */
  async #guarded(vm: QuickJS, prepare: () => void): Promise<void> {
    let line: number | undefined;
    try {
      prepare();
      if (this.#isPauseDue()) await this.#pause();
      this.#directCallAtFuel = undefined;
      const result = await build
        .drive(this.#runJobs, () => this.#pause())
        .finally(() => {
          this.#directCallAtFuel = this.fuelUsed;
        });
      if (result < 0) throw new JSException(vm.getException());
    } catch (error) {
      this.#options.signal.throwIfAborted();
      if (error instanceof JSException) line = lineIn(error.stack);
      if (!this.#stop) this.stop(this.#failureOf(error));
    }
    const failure = this.#stop?.failure;
    if (failure) throw new ScriptFailed({ ...failure, line: failure.line ?? line });
  }

  #failureOf(error: unknown): ScriptFailure {
    if (error instanceof ScriptFailed) return error.failure;
    if (error instanceof JSException) return { kind: "thrown", message: describe(error) };
    // V8's own stack can overflow before QuickJS's does.
    if (error instanceof RangeError) return limitFailure("stack", this.#options.limits);
    if (error instanceof WebAssembly.RuntimeError)
      return { kind: "thrown", message: `The script broke the JavaScript engine: ${error.message}` };
    throw error;
  }

  #receive(message: JSValueHandle | undefined, data: JSValueHandle | undefined): void {
    if (this.#stop) return;
    const outerCallAtFuel = this.#directCallAtFuel;
    this.#directCallAtFuel ??= this.fuelUsed;
    try {
      this.#options.onMessage(message, data);
    } catch (error) {
      this.stop(error instanceof ScriptFailed ? error.failure : this.#failureOfMessage(error));
    } finally {
      this.#directCallAtFuel = outerCallAtFuel;
    }
  }

  #failureOfMessage(error: unknown): ScriptFailure {
    const reason = error instanceof RangeError ? error.message : "It may have changed a built-in object.";
    return { kind: "thrown", message: `The script sent a value that cannot be read. ${reason}` };
  }

  #spend(fuel: number): void {
    const { limits } = this.#options;
    this.fuelUsed += fuel;
    if (this.fuelUsed > limits.fuel) this.stop(limitFailure("fuel", limits));
  }

  #onFuelSpent(fuel: number): number {
    this.#spend(fuel);
    if (!this.#vm) return GO_ON;
    if (this.#stop) return this.fuelUsed > this.#stop.atFuel + GRACE_FUEL ? REFUSE : GO_ON;
    if (this.#directCallAtFuel === undefined) return this.#isPauseDue() ? PAUSE : GO_ON;
    if (this.fuelUsed - this.#directCallAtFuel > MAX_UNPAUSED_FUEL)
      this.stop(limitFailure("fuel", this.#options.limits));
    return GO_ON;
  }

  /** A direct call cannot wait for a larger slot, but it allocates little, and a pause follows it. */
  #onGrow(bytes: number): number {
    const { limits, slot } = this.#options;
    if (bytes > limits.memoryBytes) this.stop(limitFailure("memoryBytes", limits));
    if (bytes > limits.memoryBytes || (this.#stop && !slot.holds(bytes))) return REFUSE;
    this.#memoryBytes = bytes;
    return slot.holds(bytes) || this.#directCallAtFuel !== undefined ? GO_ON : PAUSE;
  }

  #isPauseDue(): boolean {
    return this.fuelUsed - this.#pausedAtFuel >= SLICE_FUEL || !this.#options.slot.holds(this.#memoryBytes);
  }

  /** Waits for a timer, because a microtask would not let the isolate's other requests in. */
  async #pause(): Promise<void> {
    const { slot, signal } = this.#options;
    this.#pausedAtFuel = this.fuelUsed;
    if (!slot.holds(this.#memoryBytes)) await slot.enlarge();
    await sleep(0, signal);
  }
}

const MAX_ERROR_CHARS = 2_000;

function describe(error: JSException): string {
  return `${error.name}: ${error.message}`.slice(0, MAX_ERROR_CHARS);
}
