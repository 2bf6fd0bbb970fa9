import { TurnlogError } from "../common/error.ts";
import { resolveLimits, type ScriptLimits } from "./sandbox/index.ts";

export const TOOL_NAME = "run_script";

/** The options of `scripts`. */
export interface ScriptsOptions {
  /**
   * A JSON result or a table that is longer than this reaches the model as a preview. `Infinity` turns previews off.
   * Default: 20,000.
   */
  inlineChars?: number;
  /**
   * Gives a script the whole result of a tool that has `render`. By default a script gets what `render` returns, because
   * a script can show the model anything that it gets.
   */
  ignoreRender?: boolean;
  /**
   * Milliseconds for a script and the tools that it calls. Waiting for a person or a job does not count. Default: the
   * agent's `toolTimeoutMs`.
   */
  timeout?: number;
  /** Bounds on a script's work, memory, calls and output. */
  limits?: Partial<ScriptLimits>;
}

export interface Settings extends Required<Omit<ScriptsOptions, "timeout">> {
  limits: ScriptLimits;
}

export function settingsOf({ inlineChars = 20_000, ignoreRender = false, limits }: ScriptsOptions): Settings {
  if (!(inlineChars >= 0))
    throw new TurnlogError("misconfigured", "scripts() needs a number of characters as its `inlineChars`.");
  return { inlineChars, ignoreRender, limits: resolveLimits(limits) };
}
