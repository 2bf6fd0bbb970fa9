import { tool } from "turnlog";
import { vi } from "vitest";
import * as z from "zod";
import { descsOf } from "../support/events.ts";
import { add, calling, converse, simple } from "./support.ts";

export const tick = (ms = 0) => new Promise((resolve) => setTimeout(resolve, ms));
export const approving = (calls) => Object.fromEntries(calls.map(({ id }) => [id, { approved: true }]));
export const codeOf = (promise) => promise.catch(({ code }) => code);
export const range = (length) => Array.from({ length }, (_, index) => index);

/** A conversation whose model calls `outer` once, and then repeats what it has read of the result. */
export function nesting(handler, { tools = [], outer = { idempotent: true }, pay: payOptions = {}, ...options } = {}) {
  const paid = [];
  const pay = tool({
    name: "pay",
    description: "",
    schema: z.object({ amount: z.number() }),
    needsApproval: ({ amount }) => amount >= 10,
    handler: ({ amount }) => paid.push(amount) && `paid ${amount}`,
    ...payOptions,
  });
  const run = vi.fn(handler);
  const script = ({ messages }) => {
    const last = messages.at(-1);
    return last.role === "tool" ? last.content : last.content.startsWith("go") ? calling("outer") : "ok";
  };
  const made = converse(script, { tools: [simple("outer", run, outer), add, pay, ...tools], ...options });
  const results = () => descsOf(made.chat.log(), "PostToolCall").map(({ toolCall, code }) => [toolCall.name, code]);
  return { ...made, paid, run, results, go: () => made.chat.userMessage("go") };
}
