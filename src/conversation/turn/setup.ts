// What a step's requests are made of besides the window, as the agent's options and hooks give it.

import { clone } from "../../common/json.ts";
import type { ModelConfig, SuppliedMessage } from "../../definition/hooks.ts";
import type { ModelMessage, ToolSpec } from "../../events/values.ts";
import type { Log } from "../../log/log.ts";
import { messagesOf, type Window } from "../../log/window.ts";
import type { Model, ModelRequest, ModelSettings } from "../../models/model.ts";
import type { Phase } from "../phase.ts";
import type { Turn } from "./turn.ts";

/** The request as `onBeforeModelInvocation` leaves it, or the message that it gives in place of one. */
export async function configure(
  turn: Turn,
  phase: Phase,
  { system, tools }: Setup,
  settings: ModelSettings,
  window: Window,
): Promise<{ config: ModelRequest; injected?: SuppliedMessage | string }> {
  const { hooks, output } = turn.agent;
  const messages = system.concat(messagesOf(window));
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
export interface Setup {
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
export async function resolveSetup(turn: Turn, phase: Phase): Promise<Setup> {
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
