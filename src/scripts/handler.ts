// The handler of `run_script`: runs a script to its end, and makes the call's result of the outcome.

import { abortable } from "../common/async.ts";
import type { Json } from "../common/json.ts";
import { internalsOf } from "../kernel/calls/internals.ts";
import type { ToolContext } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { ScriptCalls } from "./calls.ts";
import { createHost } from "./host.ts";
import type { Settings } from "./options.ts";
import { runScript, type ScriptFailure } from "./sandbox/index.ts";

const LOG_CHARS_IN_ERROR = 2_000;

export async function handleScript(code: string, context: ToolContext, settings: Settings): Promise<Json> {
  const { signal, toolCallId, owner, conversationId } = context;
  const internals = internalsOf(context);
  // The kernel releases a handler whose calls all wait, but a script may have more to compute or to read meanwhile.
  let endHold: (() => void) | undefined = internals.keepRunning();
  const onIdle = (): void => {
    endHold?.();
    endHold = undefined;
  };
  const calls = new ScriptCalls(internals, () => {
    endHold ??= internals.keepRunning();
  });
  const { now, seq } = await internals.record("start", () => ({
    now: Date.now(),
    seq: internals.runtime.log.state.seq,
  }));
  const script = {
    code,
    now,
    seed: toolCallId,
    owner: `${owner}/${conversationId}`,
    limits: settings.limits,
    signal,
    onIdle,
  };

  /** All that a run holds, apart from `calls`, is garbage once this has returned. */
  async function run(): Promise<{ result: Json } | undefined> {
    const host = createHost({ ...settings, internals, calls, seq, signal });
    const outcome = await runScript({ ...script, host });
    const { written } = host.files;
    if (outcome.status === "dropped") return undefined;
    if (outcome.status === "failed") throw new ToolError(failureText(outcome.error, outcome.logs, written.size > 0));
    for (const file of written.values()) void context.attach(file);
    const left = outcome.unfinishedCalls.flatMap((index) => calls.all[index]?.name ?? []);
    // A read that is left open is usually the loser of a race. In these two cases, an `await` is probably missing.
    const lacksAwait = outcome.value === undefined || /\.forEach\(\s*async\b/.test(code);
    const unfinished = left.filter((name) => lacksAwait || !internals.toolNamed(name)?.readOnly);
    return { result: resultOf(outcome.value, outcome.logs, unfinished) };
  }

  for (;;) {
    const ended = await run();
    if (ended) return ended.result;
    await abortable(calls.rewind(), signal);
  }
}

/** `unfinished` has the name of each call that the model is warned about, because the script did not wait for it. */
function resultOf(returned: Json | undefined, logs: string[], unfinished: string[]): Json {
  if (logs.length === 0 && unfinished.length === 0)
    return returned === undefined ? "The script has ended, and returned and logged nothing." : returned;
  const counts = Array.from(Map.groupBy(unfinished, String), ([name, calls]) => `${calls.length} of ${name}`);
  const warning = `The script ended without awaiting these calls: ${counts.join(", ")}. Those that needed an approval or an answer did not run, and the outcome of the others was not checked. The code that waited for them did not run.`;
  return {
    ...(returned !== undefined && { returned }),
    ...(logs.length > 0 && { logs }),
    ...(unfinished.length > 0 && { unfinished: warning }),
  };
}

/** The kernel adds the calls with side effects that had run. */
function failureText({ message, line }: ScriptFailure, logs: string[], hasWritten: boolean): string {
  const logged = logs.join("\n");
  const end = logged.length > LOG_CHARS_IN_ERROR ? `…${logged.slice(-LOG_CHARS_IN_ERROR).toWellFormed()}` : logged;
  return [
    `The script failed${line === undefined ? "" : ` at line ${line}`}: ${message}`,
    ...(logs.length > 0 ? [`It had logged:\n${end}`] : []),
    ...(hasWritten ? ["No file was attached."] : []),
  ].join("\n");
}
