import assert from "node:assert/strict";
import { createAnthropic } from "@ai-sdk/anthropic";
import { messageEvents, type ReplyBlock } from "../anthropic.ts";
import type { TokenBill } from "../results.ts";
import { serve } from "../serve.ts";
import { PromptCache } from "./cache.ts";
import { type Caller, callers } from "./callers.ts";
import { answer, facts, question, type Talk } from "./talks.ts";

function replyOf({ toolSteps, callsPerStep }: Talk, turn: number, step: number): ReplyBlock[] {
  if (step === toolSteps) return [{ pieces: [answer(turn)] }];
  return Array.from({ length: callsPerStep }, (_, index) => {
    const query = `${turn}_${step}_${index}`;
    return { call: { id: `toolu_${query}`, name: "look_up_0" }, pieces: [JSON.stringify({ query })] };
  });
}

/** Holds a talk with a provider that bills each request, and refuses one that lacks what the model needs. */
async function hold(talk: Talk, caller: Caller): Promise<PromptCache> {
  const cache = new PromptCache();
  let [turn, step] = [0, 0];
  const baseURL = await serve((body, response) => {
    const tokens = cache.charge(JSON.parse(body));
    assert(tokens <= talk.contextWindow, `A request of ${tokens} tokens is over the window`);
    const needed = [question(turn), facts(turn)];
    if (turn > 0) needed.push(answer(turn - 1));
    if (step > 0) needed.push(`Result ${turn}_${step - 1}_${talk.callsPerStep - 1}.`);
    for (const text of needed) assert(body.includes(text), `A request lacks "${text.slice(0, 20)}"`);
    for (const event of messageEvents(`${turn}_${step}`, replyOf(talk, turn, step++), tokens)) {
      response.write(`data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  const run = caller.start(createAnthropic({ baseURL, apiKey: "unused" })("claude-sonnet-5"), talk);
  for (; turn < talk.turns; turn++) {
    step = 0;
    assert.equal(await run(turn), answer(turn));
  }
  return cache;
}

/** What each caller pays for a talk. The least is the lowest bound that any caller's requests give. */
export async function measureTokens(talk: Talk): Promise<TokenBill> {
  const bill: TokenBill = { title: talk.title, target: talk.target, least: Infinity, billed: {} };
  for (const caller of callers) {
    const { billed, least } = await hold(talk, caller);
    bill.billed[caller.title] = billed;
    bill.least = Math.min(bill.least, least);
  }
  return bill;
}
