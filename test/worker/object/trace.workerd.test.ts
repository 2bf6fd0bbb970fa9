import { convertV4MiniflareOptions, Miniflare } from "miniflare";
import { afterAll, beforeAll, expect, test } from "vitest";
import { miniflareOptions } from "../../support/workerd.ts";
import { AUTH, say, startOutside, until } from "./harness.ts";

/** A streaming tail worker. It keeps the spans that have closed, and gives them to whoever asks. */
const TAIL = `
const closed = [];
export default {
  fetch: () => Response.json(closed),
  tailStream() {
    const open = new Map();
    return ({ event, spanContext: { spanId } }) => {
      if (event.type === "spanOpen") open.set(event.spanId, { id: event.spanId, parent: spanId, name: event.name, attributes: {}, others: [] });
      else if (!open.has(spanId)) return;
      else if (event.type === "attributes") for (const { name, value } of event.info) open.get(spanId).attributes[name] = typeof value === "bigint" ? Number(value) : value;
      else if (event.type === "spanClose") closed.push(open.get(spanId));
      else if (event.type !== "log") open.get(spanId).others.push(event);
    };
  },
};`;

interface Span {
  id: string;
  parent: string;
  name: string;
  attributes: Record<string, unknown>;
}

let outside: Awaited<ReturnType<typeof startOutside>>;
let miniflare: Miniflare;
let url: string;
beforeAll(async () => {
  outside = await startOutside();
  const { host, cf, resourcePersistencePath: _, ...worker } = await miniflareOptions(outside.workerOptions, "");
  const tail = { name: "tail", modules: true, script: TAIL, compatibilityDate: worker.compatibilityDate };
  const workers = [{ ...worker, name: "traced", streamingTails: ["tail"] }, tail];
  miniflare = new Miniflare(convertV4MiniflareOptions({ host, cf, workers, handleStructuredLogs() {} }));
  url = (await miniflare.ready).origin;
});
afterAll(async () => {
  await miniflare.dispose();
  await outside.close();
});

async function spansOf(id: string, count: number) {
  const tail = await miniflare.getWorker("tail");
  return until(async () => {
    const all = (await (await tail.fetch("http://tail/")).json()) as Span[];
    const own = all.filter(({ attributes }) => attributes["gen_ai.conversation.id"] === id);
    return own.length >= count && own;
  });
}

test("a turn has a span, and under it one for each model call and tool, with no content in any", async () => {
  const chat = outside.open(url, {
    effect: () => "PRIVATE result",
    model({ index }, reply) {
      if (index === 0) reply.toolCall("look", { query: "PRIVATE argument" });
      else reply.text("PRIVATE reply");
      reply.finish({ usage: { inputTokens: 10 + index, outputTokens: 3 } });
    },
  });
  await chat.ask({ id: "one", content: "PRIVATE message" });

  const spans = await spansOf(chat.id, 4);
  const turn = spans.at(-1);
  expect(spans).toMatchObject([
    {
      name: `chat ${chat.id}`,
      parent: turn?.id,
      attributes: {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": expect.any(String),
        "gen_ai.request.model": chat.id,
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 3,
      },
    },
    {
      name: "execute_tool look",
      parent: turn?.id,
      attributes: { "gen_ai.tool.name": "look", "gen_ai.tool.call.id": chat.effects[0]?.toolCallId },
    },
    { name: `chat ${chat.id}`, parent: turn?.id },
    {
      name: "invoke_agent probe",
      attributes: {
        "gen_ai.agent.name": "probe",
        "turnlog.turn.id": "one",
        "turnlog.turn.reason": "completed",
        "gen_ai.usage.input_tokens": 21,
      },
    },
  ]);
  expect(JSON.stringify(spans)).not.toMatch(/PRIVATE|undefined/);
});

test("the span of a nested call is under that of the outer call, also when the handler runs again", async () => {
  const chat = outside.open(url, { kind: "nesting" });
  const { pendingCalls } = await chat.ask("use order");
  await fetch(`${url}/chat/${chat.id}/calls`, {
    method: "POST",
    headers: { ...AUTH, "content-type": "application/json", accept: "application/json" },
    body: JSON.stringify({ answers: Object.fromEntries(pendingCalls.map(({ id }) => [id, { approved: true }])) }),
  });

  const spans = await spansOf(chat.id, 10);
  const nameOf = (id: string) => spans.find((span) => span.id === id)?.name;
  const nested = spans.filter(({ name }) => /look|charge|refund/.test(name));
  expect(nested.map(({ parent }) => nameOf(parent))).toEqual(Array(4).fill("execute_tool order"));
});

test("a failure leaves its kind on the spans, and not its text", async () => {
  const chat = outside.open(url, {
    effect: () => Promise.reject(),
    model({ index }, reply) {
      if (index > 0) return reply.fail(400, { error: { message: "PRIVATE complaint" } });
      reply.toolCall("look");
      say(reply);
    },
  });
  await chat.ask("Hello");

  // Three more requests look for the cause in turnlog's own fields and in the history.
  const spans = await spansOf(chat.id, 7);
  const kinds = spans.map(({ attributes }) => attributes["error.type"]);
  expect(kinds).toEqual([undefined, "failed", ...Array(5).fill("provider_rejected")]);
  expect(JSON.stringify(spans)).not.toMatch(/PRIVATE|was refused/);
});
