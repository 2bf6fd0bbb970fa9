import { chatCompletionsModel, type Fetch, type Model } from "turnlog";
import { type ChatMessage, replyTo } from "./rules.ts";

const DEMO_MODEL = "rule-based-demo";

/** Slow enough that a user can watch the reply stream, and cancel it. */
const WORD_DELAY_MS = 30;

/**
 * The demo model. It uses the same code path as a real model, so everything but the provider can be tried without a
 * key.
 */
export function demoModel(): Model {
  return chatCompletionsModel({
    model: DEMO_MODEL,
    baseURL: "http://demo.invalid/v1",
    fetch: demoFetch,
    contextWindow: 8_000,
  });
}

/**
 * A fake `fetch` that answers as a Chat Completions provider does. It reports no usage, so turnlog estimates the usage.
 */
const demoFetch: Fetch = async (_url, { body }) => {
  const { messages } = await new Response(body).json<{ messages: ChatMessage[] }>();
  const { reasoning = "", text, calls } = replyTo(messages);
  const words = (sentence: string): string[] => sentence.match(/\S+\s*/g) ?? [];
  const choices = [
    ...words(reasoning).map((word) => ({ delta: { reasoning_content: word } })),
    ...words(text).map((word) => ({ delta: { content: word } })),
    ...calls.map(({ name, input }, index) => ({
      delta: { tool_calls: [{ index, id: `demo_${index}`, function: { name, arguments: JSON.stringify(input) } }] },
    })),
    { delta: {}, finish_reason: calls.length > 0 ? "tool_calls" : "stop" },
  ];
  const frames = [...choices.map((choice) => JSON.stringify({ model: DEMO_MODEL, choices: [choice] })), "[DONE]"];

  const stream = new ReadableStream({
    async pull(controller) {
      await scheduler.wait(WORD_DELAY_MS);
      const frame = frames.shift();
      if (frame === undefined) controller.close();
      else controller.enqueue(new TextEncoder().encode(`data: ${frame}\n\n`));
    },
  });
  return new Response(stream, { headers: { "Content-Type": "text/event-stream" } });
};
