import type { Desc } from "../events/schema.ts";
import { attachmentsOf, signatureOf } from "../events/values.ts";
import type { Turn } from "./turn.ts";

const LOOP_CALLS = 3;

/** The notice for a model that has made the same call and got the same result three times running. */
export function loopNotice({ log, state }: Turn): Desc<"Diagnostics">[] {
  const { entries } = log.state.window;
  const counts = new Map<string, number>();
  const results = new Map<string, string>();
  for (let at = entries.length - 1, steps = 0; state.steps > 0 && steps < LOOP_CALLS; at--) {
    const message = entries[at]?.message;
    if (message?.role === "tool") {
      results.set(message.toolCallId, [message.content, ...attachmentsOf(message).map(({ url }) => url)].join());
      continue;
    }
    if (message?.role !== "assistant") break;
    for (const call of message.toolCalls) {
      const key = `${signatureOf(call)} ${results.get(call.id)}`;
      if (steps === 0 || counts.has(key)) counts.set(key, (counts.get(key) ?? 0) + 1);
    }
    steps++;
  }
  if (Math.max(0, ...counts.values()) < LOOP_CALLS) return [];
  const content =
    "You have made the same call three times running, with the same result. Use that result, try another way, or say what is in the way.";
  return [{ type: "Diagnostics", content, loop: true }];
}
