// The bill for one task of an agent that has hundreds of tools.
import assert from "node:assert/strict";
import { type AnthropicProvider, createAnthropic } from "@ai-sdk/anthropic";
import {
  toolSearch as aiSdkToolSearch,
  isStepCount,
  jsonSchema,
  type ModelMessage,
  streamText,
  type ToolSet,
} from "ai";
import { aiSdkModel } from "../../src/ai-sdk/index.ts";
import { Agent, type Tool, tool } from "../../src/index.ts";
import { findTools } from "../../src/search/find.ts";
import { toolSearch } from "../../src/search/index.ts";
import { messageEvents } from "../anthropic.ts";
import type { Catalog, Task } from "../search/catalog.ts";
import { serve } from "../serve.ts";
import { PromptCache } from "./cache.ts";
import { answer, instructions, prose, question } from "./talks.ts";

const RESULT_TOKENS = 600;
const MAX_STEPS = 100;

export interface Scenario {
  title: string;
  /** The size of the turn before the task. */
  historyTokens?: number;
  /** The cache starts empty, and the turn before the task is billed too. */
  isCold?: boolean;
  /** How often the model calls each tool that the task needs. Default: twice, which is about the recorded runs' mean. */
  callsPerTool?: number;
  /** A model that is shown the tools' names asks for the tools by name, in place of the recorded searches. */
  usesNames?: boolean;
}

export const scenarios: Scenario[] = [
  { title: "After 30,000 tokens of history", historyTokens: 30_000 },
  { title: "… with one call of each tool", historyTokens: 30_000, callsPerTool: 1 },
  { title: "… if the model picks from the names", historyTokens: 30_000, usesNames: true },
  { title: "… from an empty cache, history included", historyTokens: 30_000, isCold: true },
  { title: "A new conversation" },
  { title: "… from an empty cache", isCold: true },
];

type Step = { query: string } | { tool: string };
type Call = { name: string; input: object };

interface Caller {
  title: string;
  showsNames?: boolean;
  /** The call that the model makes for a step, or none if this caller has no use for the step. */
  callFor(step: Step): Call | undefined;
  /** Starts a conversation, and gives a function that runs a turn and gives the text of its answer. */
  start(model: ReturnType<AnthropicProvider>): (message: string) => Promise<string | undefined>;
}

const result = (): string => prose("Result.", RESULT_TOKENS);

/** The callers, and the search that they share, so that they differ only in what they send. */
function callersFor({ tools: listed }: Catalog): { callers: Caller[]; search(query: string): string[] } {
  const tools = listed.map(
    ({ id, description, inputSchema }): Tool => ({
      ...tool({ name: id, description: description ?? "", schema: inputSchema, deferred: true, handler: result }),
      // The scripted calls have no arguments. The AI SDK does not check them against a JSON Schema either.
      check: async (value) => ({ ok: true, value }),
    }),
  );
  const searched = {
    get: (name: string) => tools.find((each) => each.name === name),
    deferredSpecs: () => tools.map(({ spec }) => spec),
  };
  const search = (query: string): string[] =>
    findTools(query, searched, [], { maxResults: 5, maxChars: Infinity }).map(({ name }) => name);

  const aiSdk = (title: string, deferLoading: boolean): Caller => ({
    title,
    callFor: (step) =>
      "tool" in step ? { name: step.tool, input: {} } : deferLoading ? { name: "search", input: step } : undefined,
    start(model) {
      const own: ToolSet = deferLoading ? { search: aiSdkToolSearch({ search: ({ query }) => search(query) }) } : {};
      for (const { id, description, inputSchema } of listed)
        own[id] = {
          description: description ?? "",
          inputSchema: jsonSchema(inputSchema),
          execute: result,
          deferLoading,
        };
      const providerOptions = { anthropic: { cacheControl: { type: "ephemeral" } } };
      const messages: ModelMessage[] = [];
      return async (content) => {
        messages.push({ role: "user", content });
        const reply = streamText({
          model,
          instructions: { role: "system", content: instructions, providerOptions },
          messages,
          tools: own,
          stopWhen: isStepCount(MAX_STEPS),
          providerOptions,
        });
        messages.push(...(await reply.responseMessages));
        return (await reply.finalStep).text;
      };
    },
  });
  const turnlog: Caller = {
    title: "turnlog",
    showsNames: true,
    callFor: (step) =>
      "tool" in step
        ? { name: "call_tool", input: { name: step.tool, arguments: {} } }
        : { name: "find_tools", input: step },
    start(claude) {
      const model = aiSdkModel(claude, { contextWindow: 200_000 });
      const agent = new Agent({ model, instructions, tools, maxStep: MAX_STEPS }).use(toolSearch());
      return async (message) => (await agent.userMessage(message)).content;
    },
  };
  return { callers: [aiSdk("AI SDK, every tool", false), aiSdk("AI SDK, `toolSearch()`", true), turnlog], search };
}

/** The recorded searches, then one search by name for the tools that those missed, then the calls. */
function stepsOf(
  { queries, right }: Task,
  catalog: Catalog,
  search: (query: string) => string[],
  calls: number,
): Step[] {
  const found = queries.flatMap(search);
  const needed = right.flatMap((name) => {
    const ids = catalog.tools.filter((each) => each.name === name).map(({ id }) => id);
    return ids.find((id) => found.includes(id)) ?? ids.slice(0, 1);
  });
  const missed = needed.filter((id) => !found.includes(id));
  return [
    ...[...queries, ...(missed.length > 0 ? [missed.join(" ")] : [])].map((query) => ({ query })),
    ...Array.from({ length: calls }, () => needed.map((id) => ({ tool: id }))).flat(),
  ];
}

/** What each caller pays for the turn of a task, as the mean over the tasks, in plain input tokens. */
export async function measureManyTools(catalog: Catalog, scenario: Scenario): Promise<Record<string, number>> {
  const { historyTokens, isCold, usesNames, callsPerTool = 2 } = scenario;
  const { callers, search } = callersFor(catalog);
  let cache = new PromptCache();
  let calls: Call[] = [];
  let [requests, results] = [0, 0];
  const baseURL = await serve((body, response) => {
    const tokens = cache.charge(JSON.parse(body));
    results = body.split(result()).length - 1;
    const call = calls.shift();
    const id = `toolu_${requests++}`;
    const block = call
      ? { call: { id, name: call.name }, pieces: [JSON.stringify(call.input)] }
      : { pieces: [answer(0)] };
    for (const event of messageEvents(id, [block], tokens)) response.write(`data: ${JSON.stringify(event)}\n\n`);
    response.end();
  });
  const model = createAnthropic({ baseURL, apiKey: "unused" })("claude-sonnet-5");
  const bill: Record<string, number> = {};
  for (const caller of callers) {
    let sum = 0;
    for (const task of catalog.tasks) {
      cache = new PromptCache();
      const run = caller.start(model);
      if (historyTokens) await run(prose("History.", historyTokens));
      else if (!isCold) await caller.start(model)("Hi");
      const before = isCold ? 0 : cache.billed;
      const queries = usesNames && caller.showsNames ? [] : task.queries;
      const steps = stepsOf({ ...task, queries }, catalog, search, callsPerTool);
      calls = steps.flatMap((step) => caller.callFor(step) ?? []);
      assert.equal(await run(question(0)), answer(0));
      assert.equal(results, steps.filter((step) => "tool" in step).length, `${caller.title} did not run every call`);
      sum += cache.billed - before;
    }
    bill[caller.title] = sum / catalog.tasks.length;
  }
  return bill;
}
