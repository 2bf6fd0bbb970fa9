// The limits of one run of a script, and what a model is told when its script passes one.

import { describeLimit } from "../../common/amounts.ts";

const MB = 1024 * 1024;

/** The limits of one script, as `scripts({ limits })` takes them. */
export interface ScriptLimits {
  /** Work, counted in the same way on every machine. 1,000 units take up to about 75 ms on workerd. */
  fuel: number;
  /** The size of the WebAssembly memory, of which the engine itself takes 2 to 3 MB. */
  memoryBytes: number;
  codeChars: number;
  toolCalls: number;
  /** About the memory that the arguments of all calls take outside the script. */
  argumentBytes: number;
  /** Calls of `results` and `files` functions. Reading a file by lines or rows counts once. */
  fileCalls: number;
  /** All the text that is read from files, which the engine may never see, as when a sheet is skipped. */
  readBytes: number;
  /** The size of all that `files.write` is given. */
  writtenBytes: number;
  logChars: number;
  /** The length of the returned value's JSON. */
  outputChars: number;
  /** How long a script that only waits for tools keeps its memory. */
  idleMs: number;
}

const DEFAULT_LIMITS: ScriptLimits = {
  fuel: 200_000,
  memoryBytes: 64 * MB,
  codeChars: 100_000,
  toolCalls: 1_000,
  argumentBytes: 8 * MB,
  fileCalls: 1_000,
  readBytes: 256 * MB,
  writtenBytes: 5 * MB,
  logChars: 20_000,
  outputChars: 100_000,
  idleMs: 5_000,
};

/** The engine cannot start in less. */
const MIN_MEMORY_BYTES = 4 * MB;

/** The defaults with `overrides` in place. Throws for a limit that is not a usable number. */
export function resolveLimits(overrides: Partial<ScriptLimits> = {}): ScriptLimits {
  const given = Object.entries(overrides).filter(([, value]) => value !== undefined);
  for (const [name, value] of given) {
    if (!Object.hasOwn(DEFAULT_LIMITS, name)) throw new TypeError(`Scripts have no limit named ${name}.`);
    const least = name === "memoryBytes" ? MIN_MEMORY_BYTES : 0;
    if (!Number.isFinite(value) || value < least)
      throw new RangeError(`The script limit ${name} must be a finite number of at least ${least}.`);
  }
  return { ...DEFAULT_LIMITS, ...Object.fromEntries(given) };
}

export type LimitName = Exclude<keyof ScriptLimits, "idleMs"> | "stack";

/** Why a script failed. `message` is written for the model, and `line` counts from 1 in the code as it was given. */
export type ScriptFailure = { message: string; line?: number } & (
  | { kind: "limit"; limit: LimitName }
  /** `code` is that of the `HostError`, if the script did not catch one. */
  | { kind: "thrown"; code?: string }
  /** `stuck`: the script awaits a promise that nothing can settle. `busy`: it waited too long for its turn to run. */
  | { kind: "syntax" | "stuck" | "busy" }
);

/** For each limit: what it counts, unless its name says so, and what the model can do about it. */
const ADVICE: Record<Exclude<LimitName, "stack">, [things: string, advice: string]> = {
  fuel: [
    "units of work",
    "Look for an endless loop, a regular expression that backtracks, or a search inside a loop that a Map could replace. The clock stands still in a script, so a loop cannot wait for it.",
  ],
  memoryBytes: ["", "Read a large file with files.rows() or files.lines(), and keep totals instead of every row."],
  codeChars: ["characters of code", "Read data with results.get() or files instead of writing it into the script."],
  toolCalls: ["tool calls", "Do the work in parts."],
  argumentBytes: ["", "Send less data in the arguments of calls."],
  fileCalls: ["calls of results and files", "Read each one once, and keep it in a variable."],
  readBytes: ["", "Read each file once, and work out everything in that one pass."],
  writtenBytes: ["", "Write smaller files."],
  logChars: ["logged characters", "Log a count or a few samples instead."],
  outputChars: ["returned characters", "Return a summary, or save the data with files.write()."],
};

const TOO_DEEP =
  "The script's function calls nest too deep for its stack. Look for endless recursion, or use a loop instead.";

export function limitFailure(limit: LimitName, limits: ScriptLimits): ScriptFailure {
  if (limit === "stack") return { kind: "limit", limit, message: TOO_DEEP };
  const [things, advice] = ADVICE[limit];
  const message = `The script passed its limit of ${describeLimit(limit, limits[limit], things)}. ${advice}`;
  return { kind: "limit", limit, message };
}

/** Carries a failure out of the sandbox's own code or a host function to `runScript`, which returns it. */
export class ScriptFailed extends Error {
  readonly failure: ScriptFailure;

  constructor(failure: ScriptFailure) {
    super(failure.message);
    this.failure = failure;
  }
}
