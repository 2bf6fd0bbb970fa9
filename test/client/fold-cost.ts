// Prints how long the client takes to fold a log. Usage: node test/client/fold-cost.ts
import { applyEvents } from "../../src/client/fold.ts";
import { EMPTY_VIEW } from "../../src/client/view.ts";

const usage = { inputTokens: 1, outputTokens: 1 };

function logOf(length: number) {
  const descsOf = (id: string) => [
    { type: "MessageQueued", messageId: id, kind: "turn", content: "Search" },
    { type: "MessageUnqueued", messageId: id },
    { type: "UserMessage", messageId: id, content: "Search" },
    { type: "PreConversation", trigger: "message" },
    { type: "AssistantMessage", content: "", toolCalls: [{ id, name: "search", arguments: "{}" }] },
    { type: "PreToolCall", toolCall: { id } },
    { type: "PostToolCall", toolCall: { id }, rendered: "Found" },
    { type: "TokenCounted", tokenCount: 1 },
    { type: "AssistantMessage", content: "Done", toolCalls: [], providerCalls: [{ id, name: "web", arguments: "{}" }] },
    { type: "PostConversation", reason: "completed", usage },
  ];
  return Array.from({ length }, (_, at) => {
    const turn = `${Math.floor(at / 10)}`;
    return { seq: at + 1, id: `e${at}`, created: at, turn, desc: descsOf(turn)[at % 10] };
  });
}

function medianMs(length: number, batch: number): number {
  const events = logOf(length);
  const times = Array.from({ length: 41 }, () => {
    const start = performance.now();
    let view = EMPTY_VIEW;
    for (let at = 0; at < length; at += batch) view = applyEvents(view, events.slice(at, at + batch));
    return performance.now() - start;
  });
  return times.sort((a, b) => a - b)[20];
}

for (const batch of [250, 1]) {
  const [large, small] = [medianMs(10_000, batch), medianMs(1_000, batch)];
  const ratio = (large / small).toFixed(1);
  console.log(
    `${batch} at a time: 1,000 events in ${small.toFixed(2)} ms, 10,000 in ${large.toFixed(2)} ms (${ratio} times)`,
  );
}
