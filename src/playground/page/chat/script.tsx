// A call of `run_script`: its code with line numbers, and what the code logged and returned.
import type { VNode } from "preact";
import { memo } from "preact/compat";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { CallEntry, Json } from "turnlog/client";
import { formatValue, isJsonObject } from "../format.ts";

const MAX_CODE_CHARS = 100_000;
const FAILED_LINE = /^The script failed at line (\d+):/;
const LOGS_IN_ERROR = "\nIt had logged:\n";

/** The code, if this is a call of `run_script` whose arguments are complete. */
export function scriptOf(name: string, input: Json): string | undefined {
  return name === "run_script" && isJsonObject(input) && typeof input.code === "string" ? input.code : undefined;
}

export const Script = memo((props: { code: string; error?: string; maxChars?: number }): VNode => {
  const { code, error = "", maxChars = MAX_CODE_CHARS } = props;
  const failedLine = Number(FAILED_LINE.exec(error)?.[1]);
  const ref = useRef<HTMLOListElement>(null);
  useLayoutEffect(() => {
    const list = ref.current;
    const line = list?.querySelector<HTMLElement>(".failed");
    if (list && line) list.scrollTop = line.offsetTop - list.clientHeight / 2;
  }, [failedLine]);
  return (
    <ol ref={ref} class="script" aria-label="Script">
      {formatValue(code, maxChars)
        .trimEnd()
        .split(/\r?\n/)
        .map((line, index) => (
          <li key={index} class={index + 1 === failedLine ? "failed" : undefined}>
            {line}
          </li>
        ))}
    </ol>
  );
});

export function ScriptOutcome({ call }: { call: CallEntry }): VNode {
  return (
    <dl class="script-outcome">
      {Object.entries(partsOf(call)).map(
        ([label, value]) =>
          value !== undefined && (
            <div key={label} class={label === "Error" ? "failed" : undefined}>
              <dt>{label}</dt>
              <dd>
                <pre>{formatValue(value)}</pre>
              </dd>
            </div>
          ),
      )}
    </dl>
  );
}

/** A script's result is the value that it returned, or `{ returned?, logs?, unfinished? }` if there is more to say. */
function partsOf({ result, error }: CallEntry): Record<string, Json | undefined> {
  if (error !== undefined) {
    const [message, ...logs] = error.split(LOGS_IN_ERROR);
    return { Error: message, Logs: logs.join(LOGS_IN_ERROR) || undefined };
  }
  const { returned, logs, unfinished, ...others } = isJsonObject(result) ? result : {};
  const hasLogs = Array.isArray(logs) && logs.length > 0 && logs.every((line) => typeof line === "string");
  const isWrapped = Object.keys(others).length === 0 && (hasLogs || (!logs && typeof unfinished === "string"));
  if (!isWrapped) return { Result: result };
  return { Logs: hasLogs ? logs.join("\n") : undefined, Result: returned, Warning: unfinished };
}
