import { Agent, chatCompletionsModel, complete, fallbackModel, responsesModel, tool } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { expect, test, vi } from "vitest";
import * as z from "zod";
import { claude, gemini, responses, useServer } from "../ai-sdk/server.ts";
import { BASICS, delta, HELLO, serve } from "./support.ts";

const REQUEST = { messages: [HELLO], tools: [], settings: {} };
const OPTIONS = { contextWindow: 100_000 };
const MODELS = {
  chat: ({ baseURL }) => chatCompletionsModel({ ...BASICS, ...OPTIONS, baseURL }),
  responses: ({ baseURL }) => responsesModel({ ...BASICS, ...OPTIONS, baseURL }),
  claude: ({ anthropic }) => aiSdkModel(anthropic("claude-sonnet-5-5"), OPTIONS),
  gemini: ({ google }) => aiSdkModel(google("gemini-3-pro-preview"), OPTIONS),
  "AI SDK chat": ({ openai }) => aiSdkModel(openai.chat("gpt-5.5"), OPTIONS),
  "AI SDK responses": ({ openai }) => aiSdkModel(openai("gpt-5.5"), OPTIONS),
};

const text = delta({ content: "First, mix" });
const chatCall = (args) =>
  delta({ tool_calls: [{ index: 0, id: "a", type: "function", function: { name: "act", arguments: args } }] });
const claudeCall = { type: "tool_use", id: "toolu_1", name: "act", input: {} };
const responsesCall = { type: "function_call", id: "fc_1", call_id: "a", name: "act", arguments: "{}" };
const filtered = (item) =>
  responses([item]).with(-1, {
    type: "response.incomplete",
    response: { incomplete_details: { reason: "content_filter" }, usage: { input_tokens: 40, output_tokens: 5 } },
  });

test.each([
  ...["content_filter", "refusal", "SAFETY", "BLOCKLIST", "SPII", "guardrail_intervened", "sensitive"].map((reason) => [
    "chat",
    `${reason} after text`,
    [text, delta({}, reason)],
  ]),
  ["chat", "a filter inside a call", [chatCall('{"a'), delta({}, "content_filter")]],
  ["chat", "a filter after the token limit", [text, delta({}, "length"), delta({}, "content_filter")]],
  [
    "chat",
    "a filter behind a router",
    [text, { choices: [{ finish_reason: "stop", native_finish_reason: "refusal" }] }],
  ],
  ["AI SDK chat", "a filter after a call", [chatCall("{}"), delta({}, "content_filter")]],
  ...["responses", "AI SDK responses"].flatMap((kind) => [
    [kind, "a filter after text", filtered({ type: "message", id: "msg_1", text: "First, mix" })],
    [kind, "a filter after a call", filtered(responsesCall)],
  ]),
  ["claude", "a refusal after text", claude([{ type: "text", text: "First, mix" }], "refusal")],
  ["claude", "a refusal after a call", claude([claudeCall], "refusal")],
  [
    "claude",
    "a refusal inside a call",
    claude([claudeCall], "refusal").filter(({ type }) => type !== "content_block_stop"),
  ],
  ...["SAFETY", "RECITATION", "PROHIBITED_CONTENT", "IMAGE_PROHIBITED_CONTENT", "MODEL_ARMOR", "LANGUAGE"].map(
    (reason) => ["gemini", `${reason} after a call`, gemini([{ functionCall: { name: "act", args: {} } }], reason)],
  ),
])("%s: %s is a billed refusal, which runs no call and goes to the fallback", async (kind, _, reply) => {
  const model = MODELS[kind](await useServer(reply, reply));
  const onUsage = vi.fn();
  await expect(complete(model, REQUEST, undefined, onUsage)).rejects.toMatchObject({
    code: "provider_rejected",
    filtered: true,
    refused: false,
    retryable: false,
  });
  expect(onUsage).toHaveBeenCalledOnce();

  const fallback = await serve((_, reply) => {
    reply.text("Whole");
    reply.finish();
  }, OPTIONS);
  const handler = vi.fn();
  const tools = [tool({ name: "act", description: "Act", schema: z.object({}), handler })];
  const result = await new Agent({ model: fallbackModel([model, fallback.model]), tools }).userMessage("Hi");
  expect(result).toMatchObject({ reason: "completed", content: "Whole" });
  expect(handler).not.toHaveBeenCalled();
});

const declinesInChat = [delta({ refusal: "No." }), delta({}, "stop")];
const declinesInResponses = responses([{ type: "message", id: "msg_1", text: "No." }]).map((chunk) =>
  chunk.delta ? { ...chunk, type: "response.refusal.delta", content_index: 0 } : chunk,
);
test.each([
  ["chat", declinesInChat],
  ["AI SDK chat", declinesInChat],
  ["responses", declinesInResponses],
  ["AI SDK responses", declinesInResponses],
])("%s: a model that declines in words has given an ordinary reply", async (kind, reply) => {
  const model = MODELS[kind](await useServer(reply));
  expect(await complete(model, REQUEST)).toMatchObject({ finishReason: "stop", message: { content: "No." } });
});
