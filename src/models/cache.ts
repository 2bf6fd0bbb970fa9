import type { ModelMessage } from "../events/values.ts";
import { isStandIn } from "./history.ts";

/**
 * The indexes, in order, of the messages in a repaired request whose ends get a cache mark. There are at most four.
 * Anthropic looks for an earlier entry only 20 blocks back from a mark, so the end of the previous request has its own:
 * that is just before the last reply or, if the request got none, before the message that stands in for one.
 */
export function cacheMarks(messages: readonly ModelMessage[]): number[] {
  const marks = [
    messages[0]?.role === "system" ? 0 : -1,
    messages.findLastIndex((message) => message.role === "assistant" && !isStandIn(message)) - 1,
    messages.findLastIndex((message) => message.role === "assistant") - 1,
    messages.length - 1,
  ];
  return [...new Set(marks)].filter((index) => index >= 0);
}
