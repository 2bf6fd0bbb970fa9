import { Agent, type AgentOptions, chatCompletionsModel, tool } from "turnlog";
import { scriptedModel, type TestConversationOptions, testConversation } from "turnlog/testing";
import { onTestFinished } from "vitest";
import * as z from "zod";
import { type ProviderHandler, type ProviderOptions, startProvider } from "../support/provider.ts";

export const add = tool({
  name: "add",
  description: "Add two numbers",
  readOnly: true,
  schema: z.object({ a: z.number(), b: z.number() }),
  handler: ({ a, b }) => a + b,
});

export const calling = (...names: string[]) => ({ toolCalls: names.map((name) => ({ name })) });
export const addCall = { toolCalls: [{ name: "add", arguments: { a: 2, b: 3 } }] };
export const never = new Promise<never>(() => {});

/** A tool with no parameters. */
export const simple = (name: string, handler, options = {}) =>
  tool({
    name,
    description: name,
    handler: handler === "dynamic" ? handler : (_, context) => handler(context),
    ...options,
  });

/** A reply that streams `text` and then stalls. */
export const stalling = (text: string) => () => ({
  content: (async function* () {
    yield text;
    await never;
  })(),
});

/** A place where user code stops until the test lets it go on. */
export function gate() {
  const reached = Promise.withResolvers<void>();
  const opened = Promise.withResolvers<void>();
  return {
    reached: reached.promise,
    open: () => opened.resolve(),
    pass() {
      reached.resolve();
      return opened.promise;
    },
  };
}

type Options = Partial<AgentOptions> & { install?: (agent: Agent) => unknown; conversation?: TestConversationOptions };

/** A conversation with a scripted model. Its log is checked when the test ends, and `events` has the live ones too. */
export function converse(
  script: Parameters<typeof scriptedModel>[0],
  { install, conversation, ...options }: Options = {},
) {
  const model = scriptedModel(script);
  const events = [];
  const agents: Agent[] = [];
  const chat = testConversation(() => {
    const agent = new Agent({ model, ...options });
    agent.events.addListener((event) => events.push(event));
    agents.push(agent);
    install?.(agent);
    return agent;
  }, conversation);
  onTestFinished(() => {
    chat.close();
    chat.log();
  });
  return { chat, model, events, agents };
}

/** The same against the strict provider, over HTTP. */
export async function converseOverHttp(
  handler: ProviderHandler,
  options: Options & ProviderOptions & { modelOptions?: object } = {},
) {
  const { contextWindow, modelOptions, ...rest } = options;
  const provider = await startProvider(handler, { contextWindow });
  onTestFinished(() => provider.close());
  const model = chatCompletionsModel({
    model: "strict",
    baseURL: provider.baseURL,
    contextWindow: contextWindow ?? 128_000,
    retry: { baseDelayMs: 1 },
    ...modelOptions,
  });
  return { ...converse([], { model, ...rest }), provider };
}
