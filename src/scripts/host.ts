// Connects one run of a script to its conversation.

import { toJsonText } from "../common/json.ts";
import type { HandlerInternals } from "../kernel/calls/internals.ts";
import { parsedArguments } from "../kernel/events/values.ts";
import { wholeText } from "../kernel/log/entry.ts";
import { readEvent } from "../kernel/log/format.ts";
import type { ScriptCall, ScriptCalls } from "./calls.ts";
import { ScriptFiles } from "./files.ts";
import { History, isForModel } from "./history.ts";
import { type Settings, TOOL_NAME } from "./options.ts";
import { HostError, type ScriptHost } from "./sandbox/index.ts";
import { scriptValueOf } from "./values.ts";

/** `call_tool` is how the model reaches deferred tools, which a script calls by their own names. */
const NOT_IN_SCRIPTS = new Set([TOOL_NAME, "call_tool"]);

export interface HostOptions extends Pick<Settings, "ignoreRender" | "limits"> {
  internals: HandlerInternals;
  calls: ScriptCalls;
  /** The end of the log when the script first started. */
  seq: number;
  signal: AbortSignal;
}

export function createHost({
  internals,
  calls,
  seq,
  signal,
  ignoreRender,
  limits,
}: HostOptions): ScriptHost & { files: ScriptFiles } {
  const { runtime } = internals;
  const history = new History(runtime.log, seq);

  async function earlierResult(toolCallId: string): Promise<unknown> {
    const resultSeq = await history.search(() => history.results.get(toolCallId));
    const desc = readEvent(runtime.log, resultSeq ?? 0)?.desc;
    if (desc?.type === "PostToolCall") return scriptValueOf(desc, ignoreRender ? undefined : () => wholeText(desc));
    // The outcome of a background call is stored without its text, so the tool has to render it again.
    const tool = desc?.type === "ToolCallFinished" && internals.toolNamed(desc.toolCall.name);
    if (!tool) throw new HostError("not_found", `No earlier call has the id ${JSON.stringify(toolCallId)}.`);
    const render = (): string => `${tool.render?.(desc.result, parsedArguments(desc.toolCall))}`;
    return scriptValueOf(desc, tool.render && !ignoreRender ? render : undefined);
  }

  const files = new ScriptFiles({
    runtime,
    history,
    signal,
    limits,
    textOfResult: (id) => earlierResult(id).then((value) => (typeof value === "string" ? value : toJsonText(value))),
  });

  function take(call: ScriptCall): unknown {
    const desc = calls.take(call);
    files.add(desc.attachments?.filter(isForModel) ?? []);
    return scriptValueOf(desc, desc.hasRender && !ignoreRender ? () => wholeText(desc) : undefined);
  }

  const names = new Set(internals.toolNames().filter((name) => !NOT_IN_SCRIPTS.has(name)));
  return {
    tools: {
      names: [...names],
      // A deploy may have removed a tool whose results the script already has.
      has: (name) => names.has(name) || internals.hasCalled(name),
      call: (name, params, index) => calls.call(name, params, index).then((call) => () => take(call)),
    },
    results: { get: earlierResult },
    files,
  };
}
