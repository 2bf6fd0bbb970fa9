// The ways to hold a conversation with Claude whose bills are compared.
import type { AnthropicProvider } from "@ai-sdk/anthropic";
import { isStepCount, type ModelMessage, streamText } from "ai";
import { aiSdkModel } from "../../src/ai-sdk/index.ts";
import { Agent, tool } from "../../src/index.ts";
import { tokensOf } from "./cache.ts";
import { facts, instructions, prose, question, type Talk, toolDescriptions, toolSchema } from "./talks.ts";

export interface Caller {
  title: string;
  /** Gives a function that runs a turn, and gives the text of its answer. */
  start(model: ReturnType<AnthropicProvider>, talk: Talk): (turn: number) => Promise<string | undefined>;
}

const lookUp =
  ({ resultTokens }: Talk) =>
  ({ query }: { query: string }): string =>
    prose(`Result ${query}.`, resultTokens);

const turnlog: Caller["start"] = (model, talk) => {
  let current = 0;
  const agent = new Agent({
    model: aiSdkModel(model, { contextWindow: talk.contextWindow }),
    instructions,
    facts: () => facts(current),
    tools: toolDescriptions.map(([name, description]) =>
      tool({ name, description, readOnly: true, schema: toolSchema, handler: lookUp(talk) }),
    ),
  });
  return async (turn) => {
    current = turn;
    return (await agent.userMessage(question(turn))).content;
  };
};

/**
 * The AI SDK leaves the window to the app. This one drops its oldest turns once the history takes 80% of the window.
 * Untuned, it drops no more than it must, and has the facts in its instructions. Tuned, it drops down to half of the
 * window, and adds the facts to a message when they change.
 */
function aiSdk({ cacheControl = false, tuned = false }): Caller["start"] {
  return (model, talk) => {
    const turns: ModelMessage[][] = [];
    const tools = Object.fromEntries(
      toolDescriptions.map(([name, description]) => [
        name,
        { description, inputSchema: toolSchema, execute: lookUp(talk) },
      ]),
    );
    const share = (): number => tokensOf(turns) / talk.contextWindow;
    return async (turn) => {
      if (share() > 0.8) while (share() > (tuned ? 0.5 : 0.8)) turns.shift();
      const tellsFacts = tuned && (turn === 0 || facts(turn) !== facts(turn - 1));
      const asked: ModelMessage = { role: "user", content: question(turn) + (tellsFacts ? `\n\n${facts(turn)}` : "") };
      const marked = cacheControl ? { anthropic: { cacheControl: { type: "ephemeral" } } } : undefined;
      const result = streamText({
        model,
        instructions: [
          { role: "system", content: instructions, providerOptions: marked },
          ...(tuned ? [] : [{ role: "system" as const, content: facts(turn) }]),
        ],
        messages: [...turns.flat(), asked],
        tools,
        stopWhen: isStepCount(10),
        providerOptions: marked,
      });
      turns.push([asked, ...(await result.responseMessages)]);
      return (await result.finalStep).text;
    };
  };
}

export const callers: Caller[] = [
  { title: "AI SDK", start: aiSdk({}) },
  { title: "with `cacheControl`", start: aiSdk({ cacheControl: true }) },
  { title: "and tuned", start: aiSdk({ cacheControl: true, tuned: true }) },
  { title: "turnlog", start: turnlog },
];
