// What a script can reach. It can reach nothing else.

import type { Json } from "../../common/json.ts";

/** A failure that a host function lets the script see and catch. Any other error rejects `runScript` itself. */
export class HostError extends Error {
  override readonly name = "HostError";
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

/** A row of a table, keyed by the header. */
export type Row = Record<string, Json>;

/**
 * Returns a tool call's result, which must be fit for JSON, or throws its error. It is called just before the script is
 * given that outcome, so results that wait for their turn take no memory. A host that lets a script read what a call has
 * made, such as a file, must show it from this moment on, which is the same in every run.
 */
export type TakeOutcome = () => unknown;

/**
 * The functions behind a script's `tools`, `results` and `files`. When a script runs again, the host must settle its
 * tool calls in the order of the first run, give the same answers to its reads, and accept its writes a second time.
 */
export interface ScriptHost {
  tools: {
    /** What `Object.keys(tools)` lists. */
    names: readonly string[];
    /** Whether `call` takes this name. It must take every name that it took in an earlier run. */
    has: (name: string) => boolean;
    /**
     * `index` counts the script's calls from 0, and is the same in every run. A promise that is settled before `call`
     * returns it counts as settled on the return, after any other that `call` settled.
     */
    call(name: string, params: Json, index: number): Promise<TakeOutcome>;
  };
  results: {
    get(toolCallId: string): Promise<unknown>;
  };
  files: {
    list(): Promise<unknown>;
    /** The text comes in pieces, so that only the script holds all of it. */
    text(name: string): AsyncIterable<string>;
    write(name: string, data: string | Uint8Array): Promise<unknown>;
    lines(name: string): AsyncIterable<string>;
    rows(name: string, options: { sheet?: string | number }): AsyncIterable<Row>;
  };
}
