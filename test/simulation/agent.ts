import * as z from "zod";
import {
  Agent,
  agentTool,
  ModelError,
  type ModelRequest,
  store,
  ToolError,
  tool,
  type Usage,
} from "../../src/index.ts";
import { HOOK_METHODS } from "../../src/kernel/definition/hooks.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { wait } from "./clock.ts";
import type { Script } from "./script.ts";

/** What the outside world has seen. It survives every crash. */
export class Outside {
  requests: ModelRequest[] = [];
  effects: { tool: string; toolCallId: string }[] = [];
  turnEnds: string[] = [];
  runs: { user: string; turn: string }[] = [];
  hookRuns = new Map<string, number>();
}

/** What the outside world has seen of jobs, children and bills. It outlasts an erasure too. */
export class Lasting {
  jobs: { conversationId: string; toolCallId: string }[] = [];
  stopped = new Set<string>();
  /** Those whose end may have been stored. */
  reported = new Set<string>();
  childEffects: string[] = [];
  requests = 0;
  billed = new Map<string, Usage>();
}

function jobTools(lasting: Lasting, agent: string | undefined) {
  const job = (name, background) =>
    tool({
      name,
      description: "",
      background,
      timeout: 3_600_000,
      async handler(_, { conversationId, toolCallId, suspend }) {
        lasting.jobs.push({ conversationId, toolCallId });
        await wait(7);
        return suspend();
      },
      onCancel: (_, { toolCallId }) => lasting.stopped.add(toolCallId),
    });
  const child = (name, background) => agentTool({ name, description: "", agent, background, schema: z.object({}) });
  return [job("job", false), job("lateJob", true), ...(agent ? [child("child", false), child("lateChild", true)] : [])];
}

/** A sub-agent. It makes the script's calls for it, and then replies. Only the first level has children of its own. */
export function childAgent(script: Script, lasting: Lasting, name: string) {
  const model = scriptedModel(async ({ messages }) => {
    lasting.requests++;
    await wait(5);
    return messages.length === 1
      ? { content: "Working.", toolCalls: script.childCalls.map((call) => ({ name: call })) }
      : "Done.";
  });
  const effect = (call, needsApproval) =>
    tool({
      name: call,
      description: "",
      needsApproval,
      handler: (_, { toolCallId }) => lasting.childEffects.push(toolCallId),
    });
  const tools = [
    effect("write", false),
    effect("guarded", true),
    ...jobTools(lasting, name === "child" ? "grandchild" : undefined),
  ];
  return new Agent({ model, tools });
}

/** Each phase adds a mark of its own, so a write that is lost or made twice shows. */
export const marks = store<string[]>({ name: "marks", initial: [] });

/** Written by tools with `get` and `set`, and from outside. */
export const shelf = store<string[]>({ name: "shelf", initial: [] });

const FAULTS = {
  retryable: () => new ModelError("provider_unavailable", "Down", { retryable: true }),
  fatal: () => new ModelError("provider_auth", "No", { refused: true }),
  overflow: () => new ModelError("context_overflow", "Long", { refused: true }),
};

export function simulatedAgent(script: Script, outside: Outside, lasting: Lasting, changes = {}) {
  const isRefused = ({ messages }) =>
    messages.some(({ content }) => content.includes(`message ${script.refusedMessage} by`));
  const model = scriptedModel(
    (request) => {
      const index = outside.requests.push(request) - 1;
      if (!FAULTS[script.replies[index % script.replies.length].fault]?.().refused && !isRefused(request))
        lasting.requests++;
      if (isRefused(request)) return new ModelError("provider_rejected", "Filtered", { refused: true });
      const { calls, fault, delayMs } = script.replies[index % script.replies.length];
      if (fault === "empty") return "";
      async function* content() {
        yield `reply ${index} `;
        if (delayMs > 0) await wait(delayMs);
        yield "and more words to fill a small window. ".repeat(3);
      }
      return { content: content(), toolCalls: calls.map((name) => ({ name })), error: FAULTS[fault]?.() };
    },
    { contextWindow: script.contextWindow, retry: { maxAttempts: 2, baseDelayMs: 10 } },
  );

  const mark = (context, text) => context.getStore(marks).update((all) => [...all, text]);
  const define = (name, options = {}) =>
    tool({
      name,
      description: "",
      async handler(_, context) {
        outside.effects.push({ tool: name, toolCallId: context.toolCallId });
        mark(context, `ran ${context.toolCallId}`);
        if (name === "later" && outside.effects.length < 8) {
          await context.schedule({ content: `from ${context.toolCallId} by ${context.user.id}`, at: Date.now() + 50 });
        }
        const saved = context.getStore(shelf).get();
        await wait(name === "read" ? 5 : 2);
        if (name === "save") context.getStore(shelf).set([...saved, context.toolCallId]);
        if (name === "save") await wait(2);
        if (name === "throws") throw new Error("Broken");
        return "a result of some length. ".repeat(6);
      },
      ...options,
    });
  const nesting = (name, chains, waitsFor) =>
    tool({
      name,
      description: "",
      idempotent: true,
      async handler(_, context) {
        // Each call's arguments depend on the order of the results before it, so a rerun in another order would fail.
        let results = 0;
        const run = async (chain, index) => {
          for (const [step, called] of chain.entries()) {
            mark(context, `asked ${context.toolCallId} ${index} ${step}`);
            const made =
              called === "question"
                ? context.ask({ message: `${results}`, schema: z.string() })
                : context.call(called, { results });
            await made.catch((error) => (error instanceof ToolError ? undefined : Promise.reject(error)));
            results++;
          }
        };
        await Promise[waitsFor](chains.map(run));
        mark(context, `ran ${context.toolCallId}`);
        return "nested";
      },
    });
  const tools = [
    define("read", { readOnly: true }),
    define("write"),
    define("repeatable", { idempotent: true }),
    define("guarded", { needsApproval: true }),
    define("dynamic", { handler: "dynamic", whileWaiting: "queue" }),
    define("throws"),
    define("save", { readOnly: true }),
    define("later", { idempotent: true }),
    ...(script.childCalls ? jobTools(lasting, "child") : []),
    ...(script.chains
      ? [nesting("nest", script.chains, script.waitsFor), nesting("inner", [["write", "guarded"]], "all")]
      : []),
  ];

  const agent = new Agent({
    model,
    instructions: "Be brief.",
    facts: (context) => `Saved: ${context.getStore(shelf).get().length}`,
    tools,
    stores: [marks, shelf],
    maxStep: 3,
    // Far past the watchdog, so that a retry's alarm does not stand in for that of another delivery.
    limits: { turnEndRetryMs: 60_000, maxScheduledTurns: script.childCalls ? 1 : 10 },
    summarize: () => wait(1).then(() => "In short."),
    ...changes,
  });
  agent.onUserMessage(({ context }) => void mark(context, `admitted ${context.turn.id}`));
  agent.onBeforeStep(({ context }) => void outside.runs.push({ user: context.user.id, turn: context.turn.id }));
  agent.onBeforeStep(({ context, step }) => void mark(context, `before ${context.turn.id} ${step}`));
  agent.onAfterToolCall(({ context, toolCall }) => mark(context, `after ${toolCall.id}`));
  agent.onAfterStep(({ context }) => mark(context, `step ${context.turn.id} ${context.turn.step}`));
  agent.onTurnEnd(({ context, result }) => {
    outside.turnEnds.push(result.turn);
    mark(context, `ended ${result.turn}`);
  });
  if (script.metered) agent.onUsage(({ requestId, usage }) => void lasting.billed.set(requestId, usage));
  for (const id of Object.keys(HOOK_METHODS).filter((one) => script.metered || !/request|usage|erase/.test(one))) {
    agent.on(id, async ({ context }) => {
      const nth = outside.hookRuns.get(id) ?? 0;
      outside.hookRuns.set(id, nth + 1);
      if (script.hookDelayMs > 0 && id !== "modelInvocation") await wait(script.hookDelayMs);
      // Within a turn it depends on the turn alone, so that a replay meets the same.
      const isIt = (fault) =>
        /^(turnEnd|usage|erase|after:request)$/.test(id) ? fault.nth === nth : context.turn.id === `m${fault.nth}`;
      const does = script.hookFaults.find((fault) => fault.hook === id && isIt(fault))?.does;
      if (does === "throw") throw new Error("A hook threw");
      if (does) context[does]();
    });
  }
  return agent;
}
