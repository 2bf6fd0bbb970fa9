import { Agent, chatCompletionsModel, complete, responsesModel, tool } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { claudeSays, failure, useServer } from "../ai-sdk/server.ts";
import { ask, BASICS, HELLO } from "./support.ts";

const OPTIONS = { contextWindow: 100_000, retry: { baseDelayMs: 1 } };
const MODELS = [
  ["chatCompletionsModel", ({ baseURL }) => chatCompletionsModel({ ...BASICS, ...OPTIONS, baseURL })],
  ["responsesModel", ({ baseURL }) => responsesModel({ ...BASICS, ...OPTIONS, baseURL })],
  ["Claude", ({ anthropic }) => aiSdkModel(anthropic("claude-sonnet-5-5"), OPTIONS)],
  ["Gemini", ({ google }) => aiSdkModel(google("gemini-3-pro-preview"), OPTIONS)],
  ["the AI SDK's OpenAI", ({ openai }) => aiSdkModel(openai("gpt-5.5"), OPTIONS)],
];
const said = (message, fields = {}) => ({ error: { message, ...fields } });
const anthropicLimit = (error_code) => ({
  type: "error",
  error: { type: "rate_limit_error", message: "You cannot make requests.", details: { error_code } },
});
const TOOLS = Array.from({ length: 150 }, (_, index) =>
  tool({ name: `tool_${index}`, description: "A tool", schema: z.object({}), handler: () => "" }),
);
const tools = TOOLS.map(({ spec }) => spec);
const OPENAI_TOO_MANY = said(
  "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length 150 instead.",
  { param: "tools", code: "array_above_max_length" },
);
const TAKES_128 =
  "The request has 150 tools, and the model provider takes at most 128. Give the agent fewer tools, or defer some with turnlog/search.";
const TAKES_FEWER =
  "The request has 150 tools, more than the model provider takes. Give the agent fewer tools, or defer some with turnlog/search.";
const TAKES_NONE = "The request has 150 tools, and this model takes none. Choose a model that can call tools.";
const BAD_TOOL = 'The model provider rejected the tool "tool_7". Check its name, description and schema.';
const BAD_TOOLS = "The model provider rejected the request's tools. Check their names, descriptions and schemas.";

describe.each(MODELS)("%s", (_, create) => {
  test.each([
    [429, anthropicLimit("enforced_spend_limit_reached")],
    [429, anthropicLimit("contract_spend_limit_reached")],
    [400, said("Blocked", { type: "invalid_request_error", code: "blocked_api_access" })],
    [429, said("No", { code: "project_spend_limit_exceeded" })],
    [429, said("No", { code: "organization_usage_limit_exceeded" })],
    [429, said("No", { code: "credit_balance_exhausted" })],
    [429, said("Your project has exceeded its monthly spending cap.", { status: "RESOURCE_EXHAUSTED" })],
    [429, said("Your prepayment credits are depleted.", { status: "RESOURCE_EXHAUSTED" })],
    [429, { error: "Your team has either used all available credits or reached its monthly spending limit." }],
    [403, said("Key limit exceeded (total limit)")],
    [400, said("Budget has been exceeded! Current cost: 5.1, Max budget: 5.0")],
  ])("fails at once for the spend limit in %i with %j", async (status, body) => {
    const server = await useServer(failure(status, body, { "retry-after": "0" }));
    const { error } = await new Agent({ model: create(server) }).userMessage("Hi");
    expect(error.code).toBe("provider_quota");
    expect(server.requests).toHaveLength(1);
  });

  test.each([
    [400, OPENAI_TOO_MANY, TAKES_128],
    [400, said("'tools' : maximum number of items is 128"), TAKES_128],
    [400, { error: "Maximum tools limit reached. 150 tools have been provided but the maximum is 128." }, TAKES_128],
    [400, [said("* tools[0].function_declarations: At most 128 function declarations can be specified.")], TAKES_128],
    [422, { detail: [{ loc: ["body", "tools"], msg: "List should have at most 128 items, not 150" }] }, TAKES_128],
    [400, said("Provider returned error", { metadata: { raw: JSON.stringify(OPENAI_TOO_MANY) } }), TAKES_128],
    [400, said("[{'type': 'function'}] is too long - 'tools'"), TAKES_FEWER],
    [400, said("No", { details: { error_code: "available_tools_limit_exceeded" } }), TAKES_FEWER],
    [400, said("gemma3 does not support tools"), TAKES_NONE],
    [404, said("No endpoints found that support tool use."), TAKES_NONE],
    [400, said("Invalid schema for function 'tool_7': In context=('properties', 'image_url'), no type"), BAD_TOOL],
    [400, said("Invalid 'tools[7].function.description': string too long. Expected maximum length 1024"), BAD_TOOL],
    [400, said("tools.7.custom.name: String should match pattern"), BAD_TOOL],
    [400, said("* tools[0].function_declarations[7].parameters.properties[spend_limit].items: missing"), BAD_TOOL],
    [422, { detail: [{ loc: ["body", "tools", 7, "function"], msg: "Field required" }] }, BAD_TOOL],
    [400, said("tools: Tool names must be unique."), BAD_TOOLS],
    [400, said("Invalid schema for function 'their_word': no type"), BAD_TOOLS],
  ])("names the tools as the cause of %i with %j", async (status, body, message) => {
    const { error } = await ask(create(await useServer(failure(status, body))), { tools });
    expect(error).toMatchObject({ code: "provider_rejected", message, misconfigured: true, retryable: false });
  });

  test.each([
    ["Invalid 'messages[9].tool_calls[0].function.name': string does not match pattern.", "provider_rejected"],
    ["Invalid 'messages[2].tool_calls': array too long. Expected maximum length 128", "provider_rejected"],
    ["The maximum context length is 8192 tokens (100 in the messages, 9000 in the functions).", "context_overflow"],
  ])("does not blame the tools for %j", async (words, code) => {
    const { error } = await ask(create(await useServer(failure(400, said(words)))), { tools });
    expect(error).toMatchObject({ code, misconfigured: false });
  });
});

test("a turn with too many tools fails with their count, which includes those in `settings.body`", async () => {
  const { baseURL } = await useServer(...Array(2).fill(failure(400, OPENAI_TOO_MANY)));
  const settings = { body: { tools: [{ type: "web_search" }] } };
  const model = responsesModel({ ...BASICS, ...OPTIONS, baseURL, settings });
  const { error } = await new Agent({ model, tools: TOOLS.slice(1) }).userMessage("Hi");
  expect(error).toMatchObject({ code: "provider_rejected", message: TAKES_128 });
});

test.each([0, 3])("Anthropic's monthly limit inside a stream, after %i chunks, is not retried", async (length) => {
  // Inside a stream, Anthropic's package drops the error's `details`, so only the words tell.
  const error = { type: "rate_limit_error", message: "You have reached your API usage limits: your organization has…" };
  const chunks = [...claudeSays("Half").slice(0, length), { type: "error", error }];
  const { anthropic } = await useServer(chunks);
  await expect(
    complete(aiSdkModel(anthropic("claude-sonnet-5-5"), OPTIONS), { messages: [HELLO], tools: [], settings: {} }),
  ).rejects.toMatchObject({ code: "provider_quota" });
});
