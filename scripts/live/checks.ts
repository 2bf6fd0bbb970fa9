// The checks of `npm run test:live`. Each one gives what it saw, or throws what went wrong.
import { randomInt } from "node:crypto";
import { type ModelSettings, type TurnResult, tool } from "turnlog";
import * as z from "zod";
import { CheckedConversation, describe, type Setup } from "./conversation.ts";
import { type Rgb, twoSquares } from "./png.ts";

export interface Check {
  name: string;
  requests: number;
  /** Estimates. The output includes a generous allowance for reasoning. */
  inputTokens: number;
  outputTokens: number;
  run(setup: Setup): Promise<string>;
}

export const CHECKS: Check[] = [
  { name: "plain", requests: 1, inputTokens: 50, outputTokens: 200, run: plainTurn },
  { name: "tool", requests: 2, inputTokens: 2_000, outputTokens: 1_500, run: toolCall },
  { name: "image", requests: 1, inputTokens: 1_200, outputTokens: 300, run: image },
  { name: "cache", requests: 2, inputTokens: 13_000, outputTokens: 400, run: cacheHit },
  { name: "pruned", requests: 4, inputTokens: 16_000, outputTokens: 2_000, run: prunedHistory },
];

/** Bounds the cost of a reply, unless MAX_OUTPUT_TOKENS is set. */
const MAX_OUTPUT_TOKENS = 4_000;
/** Some models cache no prefix of fewer than 4,096 tokens. */
const CACHED_TOKENS = 6_000;
const PRUNED_TOKENS = 4_000;
const TOKENS_PER_LINE = 15;
/** Pruning starts when the budget is just below the history's size, and then only the long first turn has to leave. */
const BUDGET_SHARE = 0.95;
const QUOTED_CHARS = 200;

const SAY_READY = "Reply with the one word: ready";
/** A model that decides for itself whether to reason does so only for a task that needs it. */
const OPEN_LOCKER =
  "Work out the smallest prime above 1000 whose digits add up to 13. Open the locker with that number, once, and tell me the code that is in it.";
const COLOURS: [string, Rgb][] = [
  ["red", [230, 0, 0]],
  ["green", [0, 160, 0]],
  ["blue", [0, 0, 230]],
  ["yellow", [255, 235, 0]],
  ["black", [0, 0, 0]],
  ["white", [255, 255, 255]],
];

async function plainTurn(setup: Setup): Promise<string> {
  const conversation = new CheckedConversation(setup, {});
  const result = await conversation.say(SAY_READY);
  const [first, retry] = conversation.attempts;
  if (retry) throw new Error(`It took a retry. ${first?.error ? describe(first.error) : "The first reply was empty."}`);
  expectIn(result, "ready");
  return "The first request was answered, with default settings.";
}

async function toolCall(setup: Setup): Promise<string> {
  await lockerConversation(setup).openLocker();
  return "The model reasoned, called the tool, and answered from its result.";
}

async function image(setup: Setup): Promise<string> {
  const colours = [...COLOURS];
  const [left, right] = [0, 1].flatMap(() => colours.splice(randomInt(colours.length), 1));
  if (!left || !right) throw new Error("The check needs two colours.");
  const names = COLOURS.map(([name]) => name);
  const url = `data:image/png;base64,${twoSquares(left[1], right[1]).toString("base64")}`;
  const result = await new CheckedConversation(setup, limitOf(setup)).say({
    content: `Name the colour of the image's left half, then of its right half. Use two of these words and no others: ${names.join(", ")}.`,
    attachments: [{ mediaType: "image/png", name: "squares.png", url }],
  });
  const named = new Set(result.content.toLowerCase().match(new RegExp(`\\b(?:${names.join("|")})\\b`, "g")));
  const shown = `${left[0]} and ${right[0]}`;
  if ([...named].join(" and ") !== shown)
    throw new Error(`The image is ${shown}, but the model said ${quote(result)}.`);
  return `The model saw ${shown}.`;
}

async function cacheHit(setup: Setup): Promise<string> {
  const conversation = new CheckedConversation(setup, limitOf(setup), { instructions: stockList(CACHED_TOKENS) });
  await conversation.say(SAY_READY);
  const { cachedInputTokens, inputTokens, estimated } = (await conversation.say(SAY_READY)).usage;
  if (cachedInputTokens) return `The second turn read ${cachedInputTokens} of ${inputTokens} tokens from the cache.`;
  if (estimated) throw new Error("The provider reported no usage, so a cache hit cannot be seen.");
  throw new Error(
    `The second turn read none of its ${inputTokens} tokens from the cache. An automatic cache can miss, so run this check again.`,
  );
}

async function prunedHistory(setup: Setup): Promise<string> {
  const { conversation, code, openLocker } = lockerConversation(setup);
  const opening = `${stockList(PRUNED_TOKENS)}\n\n${SAY_READY}`;
  await conversation.say(opening);
  await openLocker();
  // The window also keeps room for the reply: the output limit, or half of the window if that is less.
  const budget = Math.floor(conversation.tokenCount * BUDGET_SHARE);
  conversation.contextWindow = budget + Math.min(limitOf(setup).maxOutputTokens, budget);
  const result = await conversation.say("Without opening the locker again, repeat the code that was in it.");

  const messages = conversation.attempts.at(-1)?.request.messages ?? [];
  if (messages.some(({ content }) => content === opening)) throw new Error("The history was not pruned.");
  if (!messages.some((message) => message.role === "assistant" && message.providerState))
    throw new Error("The pruned history had no reasoning state to send back, so that is unchecked.");
  expectIn(result, code);
  return "The provider took reasoning state after the start of the history was cut.";
}

/** A conversation with a tool whose result cannot be guessed. */
function lockerConversation(setup: Setup): {
  conversation: CheckedConversation;
  code: string;
  openLocker(): Promise<void>;
} {
  const code = `K${randomInt(100_000, 1_000_000)}`;
  let isOpened = false;
  const locker = tool({
    name: "open_locker",
    description: "Opens a locker, and gives the code that is in it.",
    schema: z.object({ number: z.number() }),
    handler() {
      isOpened = true;
      return code;
    },
  });
  const settings: ModelSettings = { ...limitOf(setup), reasoningEffort: setup.reasoningEffort };
  const conversation = new CheckedConversation(setup, settings, { tools: [locker] });

  async function openLocker(): Promise<void> {
    const earlier = conversation.attempts.length;
    const result = await conversation.say(OPEN_LOCKER);
    if (!isOpened) throw new Error(`The model made no valid call of the tool, and said ${quote(result)}.`);
    expectIn(result, code);
    if (!conversation.attempts.slice(earlier).some(({ hasReasoned }) => hasReasoned))
      throw new Error(
        "The tool call worked, but the model did not reason. Check --effort, and that this model can reason.",
      );
  }
  return { conversation, code, openLocker };
}

function limitOf({ model }: Setup): { maxOutputTokens: number } {
  return { maxOutputTokens: model.settings?.maxOutputTokens ?? MAX_OUTPUT_TOKENS };
}

/** Harmless text of about this many tokens. It is different each time, so that an earlier run's cache cannot answer. */
function stockList(tokens: number): string {
  const line = (_: unknown, index: number): string =>
    `Shelf ${index + 1} of the north store holds ${randomInt(100, 1_000)} boxes of paper.`;
  return ["This stock list is for reference only.", ...Array.from({ length: tokens / TOKENS_PER_LINE }, line)].join(
    "\n",
  );
}

function expectIn(result: TurnResult, word: string): void {
  if (!result.content.toLowerCase().includes(word.toLowerCase()))
    throw new Error(`The reply should have "${word}" in it, but is ${quote(result)}.`);
}

/** Cut between words, because a key that the server echoes is removed from the output only if it is whole. */
function quote({ content }: TurnResult): string {
  return JSON.stringify(content.length > QUOTED_CHARS ? content.slice(0, QUOTED_CHARS).replace(/\S*$/, "…") : content);
}
