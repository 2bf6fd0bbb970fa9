import { expect, test } from "vitest";
import type { AssistantMessage, ModelMessage } from "../../src/kernel/events/values.ts";
import { chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import { cacheMarks, repairHistory } from "../../src/models/history.ts";
import { responsesModel } from "../../src/models/responses/model.ts";
import { answering, ask, BASICS, HELLO, resultsFor } from "./support.ts";

const RULES: ModelMessage = { role: "system", content: "Be brief" };
const toolCalls = Array.from({ length: 30 }, (_, index) => ({ id: `call_${index}`, name: "add", arguments: "{}" }));
const CALLS: AssistantMessage = { role: "assistant", content: "", toolCalls };
const STEP = [RULES, HELLO, CALLS, ...resultsFor(CALLS)];
const OPENROUTER = "https://openrouter.ai/api/v1";
const GATEWAY = "https://gateway.ai.cloudflare.com/v1/account/gateway";

test.each([
  [[HELLO], [0]],
  [STEP, [0, 1, 32]],
  [
    [...STEP, HELLO],
    [0, 1, 32, 34],
  ],
  [
    [...STEP, HELLO, HELLO],
    [0, 1, 34, 36],
  ],
])("the instructions, the previous request's end and this one's are marked (%#)", (messages, marks) => {
  expect(cacheMarks(repairHistory(messages))).toEqual(marks);
});

test("a mark is on a message's last part, and leaves it with a later request", async () => {
  const { fetch, sent } = answering("");
  const model = chatCompletionsModel({ ...BASICS, fetch, cache: "marks" });
  await ask(model, { messages: STEP, cacheKey: "hash" });
  await ask(model, {
    messages: [...STEP, { role: "assistant", content: "Hi", toolCalls: [] }, HELLO],
    cacheKey: "hash",
  });
  expect(sent[0].messages[32].content).toEqual([{ type: "text", text: "Done", cache_control: { type: "ephemeral" } }]);
  const marked = sent.map(({ messages }) => [...messages.keys()].filter((at) => Array.isArray(messages[at].content)));
  expect(marked).toEqual([
    [0, 1, 32],
    [0, 32, 34],
  ]);
});

test.each([
  [{ baseURL: undefined }, "prompt_cache_key"],
  [{ baseURL: undefined, create: responsesModel }, "prompt_cache_key"],
  [{ baseURL: `${GATEWAY}/openai`, create: responsesModel }, "prompt_cache_key"],
  [{ cache: "key" }, "prompt_cache_key"],
  [{ baseURL: OPENROUTER, model: "anthropic/claude-haiku-4.5" }, "ephemeral"],
  [{ baseURL: "https://api.cloudflare.com/client/v4/accounts/a/ai/v1", model: "@cf/a/b" }, "x-session-affinity"],
  [{ baseURL: `${GATEWAY}/compat`, model: "workers-ai/@cf/a/b" }, "x-session-affinity"],
  [{ baseURL: `${GATEWAY}/compat`, model: "google-ai-studio/gemini" }, undefined],
  [{ baseURL: OPENROUTER, model: "mistralai/mistral-large" }, undefined],
  [{ baseURL: undefined, cache: false }, undefined],
  [{ cache: "marks", cacheKey: "" }, undefined],
  [{ cache: "marks", settings: { body: { cache_control: {} } } }, undefined],
  [{ create: responsesModel }, undefined],
  [{}, undefined],
])("%j sends %s for the cache", async ({ create = chatCompletionsModel, cacheKey = "hash", ...options }, field) => {
  let sent = "";
  const fetch = async (_url: string, init: RequestInit) => {
    sent = JSON.stringify(init);
    return new Response("");
  };
  await ask(create({ ...BASICS, fetch, ...options }), { cacheKey });
  expect(sent).toContain("Hello");
  expect(sent.match(/prompt_cache_key(?=\W+hash)|x-session-affinity(?=\W+hash)|ephemeral/g)).toEqual(
    field ? [field] : null,
  );
});
