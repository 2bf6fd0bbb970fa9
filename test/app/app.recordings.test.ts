import { fetch, type Request } from "miniflare";
import { describe, expect, onTestFinished, test } from "vitest";
import { descsOf, streamedText } from "../support/events.ts";
import { chatAt } from "../support/http.ts";
import { startProvider } from "../support/provider.ts";
import { bodiesOf, EXPECTED } from "../support/recordings.ts";
import { AUTH, useShipped } from "./shipped.ts";

const CLOSING = "chat-completions/openai-text.chunks.txt";

describe.each(Object.keys(EXPECTED).filter((file) => /\/(openai|deepseek)-/.test(file)))("%s", (file) => {
  test("gives the expected replies through the shipped worker, and they are whole after a restart", async () => {
    // A recording that ends in calls is followed by one of text, to end the turn.
    const files = EXPECTED[file]?.at(-1)?.toolCalls.length ? [file, CLOSING] : [file];
    const bodies = files.flatMap(bodiesOf);
    const expected = files.flatMap((name) => EXPECTED[name] ?? []);
    const provider = await startProvider(({ index }, reply) => {
      reply.raw(bodies[index] ?? "");
      reply.end();
    });
    onTestFinished(() => provider.close());

    const vars = { API_TOKEN: "token", OPENAI_API_KEY: "sk-test-key", OPENAI_MODEL: "recorded" };
    // The worker uses Responses at OpenAI's address only, so what it sends there is turned to the loopback server.
    const outboundService = async (request: Request) =>
      fetch(new URL(new URL(request.url).pathname, provider.baseURL), { method: "POST", body: await request.text() });
    const isResponses = file.startsWith("responses/");
    const worker = await (isResponses
      ? useShipped(vars, { outboundService })
      : useShipped({ ...vars, OPENAI_BASE_URL: provider.baseURL }));
    const chat = chatAt(worker.url, AUTH);
    const events = await (await chat.stream("Hello")).all();
    const [log, state] = [await chat.log(), await chat.state()];

    const path = isResponses ? "/v1/responses" : "/v1/chat/completions";
    expect(provider.requests.map(({ url, rejected }) => rejected ?? url)).toEqual(expected.map(() => path));
    expect(streamedText(events)).toBe(expected.map(({ content }) => content).join(""));
    const replies = descsOf(events, "AssistantMessage").map((reply) => ({ reasoning: "", ...reply }));
    expect(replies).toMatchObject(expected.filter(({ error }) => !error));
    const error = expected.at(-1)?.error;
    expect(log.at(-1)?.desc).toMatchObject(
      error ? { type: "Failed", cause: expect.stringContaining(error) } : { reason: "completed" },
    );

    await worker.restart();
    expect(await chat.log()).toEqual(log);
    expect(await chat.state()).toEqual(state);
  });
});
