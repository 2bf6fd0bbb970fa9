import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { jsonSchema, streamText } from "ai";
import { afterAll, describe, expect, test } from "vitest";
import { startWorker } from "../support/workerd.ts";
import { recordedWith } from "./providers.ts";
import { useServer } from "./server.ts";
import { twoRequests } from "./worker.ts";

const FOLDER = join(process.env.RECORDINGS ?? "../shared/streams", "native");
const TOOLS = ["json", "weather", "read_screen", "read_theme"];

const worker = await startWorker({ entry: "test/ai-sdk/worker.ts", objects: {} });
afterAll(() => worker.close());
const onWorkerd = async (job) => (await fetch(worker.url, { method: "POST", body: JSON.stringify(job) })).json();

/** The same two requests, by `streamText`. */
async function reference(file, baseURL) {
  const { model, providerTools } = recordedWith(file, baseURL);
  const own = TOOLS.map((name) => [name, { inputSchema: jsonSchema({ type: "object" }), execute: () => "ok" }]);
  const options = {
    model,
    tools: { ...Object.fromEntries(own), ...providerTools },
    providerOptions: { openai: { store: false } },
  };
  const messages = [{ role: "user", content: "Hi" }];
  const [step] = await streamText({ ...options, messages }).steps;
  const reply = step.response.messages;
  if (step.finishReason === "content-filter") return step;
  const next = reply.at(-1)?.role === "tool" ? [] : [{ role: "user", content: "More" }];
  await streamText({ ...options, messages: [...messages, ...reply, ...next] }).steps;
  return step;
}

/** A request's history without cache marks, and without the ids that Google's package makes up. */
function historyOf({ body }) {
  const isLeftOut = (key) => key === "cache_control" || (key === "id" && body.contents);
  return JSON.parse(
    JSON.stringify(body.messages ?? body.contents ?? body.input, (key, value) => (isLeftOut(key) ? undefined : value)),
  );
}

describe.each([
  ["Node", twoRequests],
  ["workerd", onWorkerd],
])("on %s", (_, run) => {
  test.each(readdirSync(FOLDER))("%s is read and sent back as streamText does", async (file) => {
    const chunks = readFileSync(join(FOLDER, file), "utf8")
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    const { baseURL, requests } = await useServer(chunks, chunks, chunks, chunks);
    const { message, usage, end } = await run({ file, baseURL, tools: TOOLS });
    const step = await reference(file, baseURL);

    const ours = (calls = []) => calls.map((call) => [call.name, JSON.parse(call.arguments)]);
    const theirs = (isProviders) =>
      step.toolCalls
        .filter((call) => !!call.providerExecuted === isProviders)
        .map((call) => [call.toolName, call.input]);
    const pages = (sources = []) => sources.map(({ url, title }) => ({ url, title }));
    expect([message.content, message.reasoning ?? ""]).toEqual([step.text, step.reasoningText ?? ""]);
    expect([ours(message.toolCalls), ours(end.providerCalls)]).toEqual([theirs(false), theirs(true)]);
    expect(pages(end.sources)).toEqual(pages(step.sources));
    expect(end.finishReason).toBe(step.finishReason.replace("-", "_"));
    expect(usage).toEqual({
      inputTokens: step.usage.inputTokens,
      outputTokens: step.usage.outputTokens,
      cachedInputTokens: step.usage.inputTokenDetails.cacheReadTokens || undefined,
      cacheWriteTokens: step.usage.inputTokenDetails.cacheWriteTokens || undefined,
      reasoningTokens: step.usage.outputTokenDetails.reasoningTokens || undefined,
      model: step.response.modelId,
    });
    // Where the reply is empty, a stand-in keeps the roles alternating.
    if (message.content || message.toolCalls.length > 0) expect(historyOf(requests[1])).toEqual(historyOf(requests[3]));
    else expect(historyOf(requests[1]).map(({ role }) => role)).toEqual(["user", "assistant", "user"]);
  });
});
