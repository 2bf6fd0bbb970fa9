// Prints how long the client takes to fold a log. Usage: node test/client/fold-cost.ts
import { createClient } from "../../src/client/client.ts";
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

type Log = ReturnType<typeof logOf>;

const inBatches = (size: number) => (events: Log) => {
  let view = EMPTY_VIEW;
  for (let at = 0; at < events.length; at += size) view = applyEvents(view, events.slice(at, at + size));
};

function throughClient(events: Log): Promise<void> {
  const frames = events.map((event) => Buffer.from(`data: ${JSON.stringify(event)}\n\n`));
  const fetch = async (url: string) =>
    url.includes("/events") ? new Response(ReadableStream.from(frames)) : Response.json({ ...EMPTY_VIEW, cursor: "0" });
  const chat = createClient({ fetch }).chat();
  return new Promise((resolve) => {
    const stop = chat.subscribe(() => {
      if (chat.getSnapshot().seq === events.length) resolve(stop());
    });
  });
}

async function medianMs(length: number, fold: (events: Log) => unknown): Promise<number> {
  const events = logOf(length);
  const times = [];
  for (let run = 0; run < 21; run++) {
    const start = performance.now();
    await fold(events);
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[10];
}

const ways = {
  "The fold, 250 events at a time": inBatches(250),
  "The fold, with a view for each event": inBatches(1),
  "The whole client, with a chunk for each event": throughClient,
};
for (const [name, fold] of Object.entries(ways)) {
  const [large, small] = [await medianMs(10_000, fold), await medianMs(1_000, fold)];
  console.log(
    `${name}: 1,000 in ${small.toFixed(2)} ms, 10,000 in ${large.toFixed(2)} ms (${(large / small).toFixed(1)} times)`,
  );
}
