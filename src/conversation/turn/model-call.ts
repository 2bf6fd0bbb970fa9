// One step's model call: its requests, and what is done between them when one fails.

import { sleep } from "../../common/async.ts";
import { clone } from "../../common/json.ts";
import { budgetOf } from "../../definition/definition.ts";
import type { ModelConfig, SuppliedMessage } from "../../definition/hooks.ts";
import type { ModelMessage, ToolSpec } from "../../events/values.ts";
import type { Log } from "../../log/log.ts";
import { Attempts, type Model, ModelError, type ModelRequest, type ModelSettings } from "../../models/model.ts";
import type { Phase } from "../phase.ts";
import { fitWindow } from "./budget.ts";
import { messagesWithout, type Omissions, suspects } from "./rejection.ts";
import { injectedReply, ReplyRequest } from "./request.ts";
import type { Turn } from "./turn.ts";
import { measure } from "./window-size.ts";

/** When the provider reports an overflow, the budget becomes this share of what was sent. */
const OVERFLOW_SHARE = 0.9;

/** Appends the step's reply, and so ends `phase`. There is none if a hook stops the turn before a request. */
export async function callModel(turn: Turn, phase: Phase, settings: ModelSettings): Promise<void> {
  const setup = await resolveSetup(turn, phase);
  const attempts = new Attempts(setup.model);
  let budget = budgetOf(setup.model, settings);
  /** The omissions still to try after a rejection. The first is that of the next request. */
  let trials: Omissions[] | undefined;

  while (!phase.stop) {
    const tokens = await fitWindow(turn, phase, setup.fixedTokens, budget);
    const omitted = trials?.shift() ?? [];
    const { config, injected } = await configure(turn, phase, setup, settings, omitted);
    if (injected !== undefined) return turn.finish(phase, [await injectedReply(turn, phase, injected)]);
    if (phase.stop) break;

    await turn.commit();
    const request = new ReplyRequest(turn, phase, attempts.model, tokens);
    try {
      // Only success shows that what was left out was the cause.
      turn.finish(phase, [await request.perform(config), ...omitted]);
      turn.request = undefined;
      return;
    } catch (error) {
      if (!(error instanceof ModelError)) throw error;
      const overflowed = error.code === "context_overflow";
      const rejected = error.code === "provider_rejected";
      if (overflowed) budget = Math.floor(Math.min(budget, tokens) * OVERFLOW_SHARE);
      if (rejected) trials ??= suspects(turn.log.state.window);
      const shrinks = rejected
        ? trials?.length
        : overflowed && measure(turn.agent, turn.log.state.window, setup.fixedTokens, budget).plan;
      const delayMs = shrinks ? 0 : attempts.next(error);
      if (delayMs === undefined) throw error;
      if (!shrinks) trials = undefined;

      const { code: cause, detail } = error;
      turn.append({ type: "StepRetried", attempt: turn.state.retries + 1, cause, usage: request.usage, detail });
      turn.request = undefined;
      if (delayMs > 0 && !phase.stop) await sleep(delayMs, turn.life.signal);
    }
  }
  turn.finish(phase, []);
}

/** The request as `onBeforeModelInvocation` leaves it, or the message that it gives in place of one. */
async function configure(
  turn: Turn,
  phase: Phase,
  { system, tools }: Setup,
  settings: ModelSettings,
  omitted: Omissions,
): Promise<{ config: ModelRequest; injected?: SuppliedMessage | string }> {
  const { hooks, output } = turn.agent;
  const messages = system.concat(messagesWithout(turn.log.state.window, omitted));
  if (!hooks.has("before:modelInvocation")) return { config: { messages, tools, settings, output: output?.json } };

  let injected: SuppliedMessage | string | undefined;
  // Only what a hook looks at is copied, so one that checks a budget costs nothing however long the window is.
  const edits: Partial<ModelConfig> = {};
  const config: ModelConfig = {
    get messages() {
      edits.messages ??= clone(messages);
      return edits.messages;
    },
    set messages(value) {
      edits.messages = value;
    },
    get tools() {
      edits.tools ??= clone([...tools]);
      return edits.tools;
    },
    set tools(value) {
      edits.tools = value;
    },
    settings: clone(settings),
  };
  await phase.hook("before:modelInvocation", { config }, (returned) => {
    if ("injectMessage" in returned) injected = returned.injectMessage;
    else if (returned !== config) Object.assign(config, returned);
  });
  return { config: { messages, tools, ...edits, settings: config.settings, output: output?.json }, injected };
}

/** The model, instructions and tools of one step. */
interface Setup {
  model: Model;
  /** The system message, if there is one. */
  system: ModelMessage[];
  tools: readonly ToolSpec[];
  /** The estimate for the instructions and tools. */
  fixedTokens: number;
}

/** An unchanged set-up is the same object at each step, so it is neither counted nor encoded again. */
const latest = new WeakMap<Log, Setup>();

/** Evaluates the agent's options, and logs those that differ from the last logged. */
async function resolveSetup(turn: Turn, phase: Phase): Promise<Setup> {
  const { agent } = turn;
  const model = await agent.model(phase);
  const prompt = await agent.prompt(phase);
  turn.tools = await agent.tools(phase);
  const specs = Array.from(turn.tools.values(), ({ spec }) => spec);
  const { loaded } = turn.log.state;
  if (model.name !== loaded.model) turn.append({ type: "ModelLoaded", name: model.name });
  if (prompt !== loaded.prompt) turn.append({ type: "SystemPromptSet", prompt });

  const before = latest.get(turn.log);
  const sameTools = before?.tools.length === specs.length && specs.every((spec, index) => spec === before.tools[index]);
  if (!sameTools) logTools(turn, specs);
  const tools = sameTools ? before.tools : specs;
  const samePrompt = before && (before.system[0]?.content ?? null) === prompt;
  const system: ModelMessage[] = samePrompt
    ? before.system
    : prompt === null
      ? []
      : [{ role: "system", content: prompt }];
  const fixedTokens =
    sameTools && samePrompt
      ? before.fixedTokens
      : agent.countTokens(prompt ?? "") + (tools.length > 0 ? agent.countTokens(JSON.stringify(tools)) : 0);
  const setup = { model, system, tools, fixedTokens };
  latest.set(turn.log, setup);
  return setup;
}

function logTools(turn: Turn, specs: readonly ToolSpec[]): void {
  const logged = new Map(turn.log.state.loaded.tools.map((spec) => [spec.name, JSON.stringify(spec)]));
  for (const tool of specs) {
    if (logged.get(tool.name) !== JSON.stringify(tool)) turn.append({ type: "ToolAdded", tool });
    logged.delete(tool.name);
  }
  for (const name of logged.keys()) turn.append({ type: "ToolRemoved", name });
}
