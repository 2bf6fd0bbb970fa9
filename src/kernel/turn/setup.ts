// Works out the model, instructions, tools and facts of a step, from the agent's options and hooks.

import { clone, digest } from "../../common/json.ts";
import { asFacts, cutWithMark } from "../../common/text.ts";
import type { Model, ModelRequest, ModelSettings } from "../../models/model.ts";
import type { requestReply } from "../../models/request.ts";
import type { ModelConfig, SuppliedMessage } from "../definition/hooks.ts";
import type { Desc } from "../events/schema.ts";
import type { ModelMessage, ToolSpec } from "../events/values.ts";
import type { Log } from "../log/log.ts";
import { factsOf, messagesOf, type Window } from "../log/window.ts";
import type { Phase } from "../phase/phase.ts";
import type { Turn } from "./turn.ts";

/** A step's request, as `onBeforeModelInvocation` left it. */
export interface Configured {
  config: ModelRequest;
  injected?: SuppliedMessage | string;
  /** The digest of the hook's edits. */
  edited?: string;
  /** The names of the step's tools that the hook took out. */
  withheld?: string[];
  /** Set if the reply may also call tools that the request does not declare: all the tools that it may call. */
  offered?: readonly ToolSpec[];
  /** Sends the request in place of `requestReply`. Tool search uses this to unwrap calls of `call_tool`. */
  send?: typeof requestReply;
}

/** Builds the request and runs `onBeforeModelInvocation`, which may edit the request or inject a reply in its place. */
export async function configure(
  turn: Turn,
  phase: Phase,
  { system, tools }: Setup,
  settings: ModelSettings,
  window: Window,
): Promise<Configured> {
  const { hooks, output } = turn.agent;
  const {
    files: { openFile },
    cacheKey,
  } = turn.runtime;
  const rest = { output: output?.json, cacheKey: await cacheKey, openFile };
  const messages = system.concat(messagesOf(window));
  if (!hooks.has("before:modelInvocation")) return { config: { messages, tools, settings, ...rest } };

  let injected: SuppliedMessage | string | undefined;
  // Messages and tools are copied on first access, so a hook that never reads them costs nothing on a long window.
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
      edits.tools ??= clone([...tools]).concat(turn.tools?.deferred?.copySpecs() ?? []);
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
  const kept = edits.tools && new Set(edits.tools.map(({ name }) => name));
  const withheld = kept && [...(turn.tools?.keys() ?? [])].filter((name) => !kept.has(name));
  if (edits.tools) edits.tools = edits.tools.filter(({ name }) => !turn.tools?.get(name)?.deferred);
  const isEdited = Object.entries(edits).some(
    ([key, value]) => JSON.stringify(value) !== JSON.stringify(key === "tools" ? tools : messages),
  );
  const edited = isEdited ? await digest(edits) : undefined;
  return { config: { messages, tools, ...edits, settings: config.settings, ...rest }, injected, edited, withheld };
}

/** The model, instructions and tools of one step. */
export interface Setup {
  model: Model;
  /** The system message, if there is one. */
  system: ModelMessage[];
  tools: readonly ToolSpec[];
  /** Undefined if the agent has no `facts` option. */
  facts: string | undefined;
  /** The estimated tokens of the instructions and tools. */
  fixedTokens: number;
}

/** Each log's previous setup. Unchanged instructions and tools are reused, so they are not counted or encoded again. */
const previousSetups = new WeakMap<Log, Setup>();

/** Evaluates the agent's options, and logs each one that has changed since it was last logged. */
export async function resolveSetup(turn: Turn, phase: Phase): Promise<Setup> {
  const { agent } = turn;
  const model = await agent.model(phase);
  const { prompt, unusedTools } = await agent.prompt(phase, model);
  turn.tools = await agent.tools(phase, unusedTools);
  const facts =
    agent.options.facts === undefined
      ? undefined
      : cutWithMark(await agent.facts(phase), agent.limits.maxRenderedChars);
  const { loaded } = turn.log.state;
  const { deferred } = turn.tools;
  const direct = deferred?.direct ?? turn.tools;
  // Known tools keep their logged order, because a change of order would invalidate the provider's prompt cache.
  const names = new Set([...loaded.tools.map(({ name }) => name), ...direct.keys()]);
  const specs = [...names].flatMap((name) => direct.get(name)?.spec ?? []);
  if (model.name !== loaded.model) turn.append({ type: "ModelLoaded", name: model.name });
  if (prompt !== loaded.prompt) turn.append({ type: "SystemPromptSet", prompt });
  if (!deferred && loaded.toolList?.content) turn.append({ type: "ToolsListed", content: "" });

  const before = previousSetups.get(turn.log);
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
  const setup = { model, system, tools, fixedTokens, facts };
  previousSetups.set(turn.log, setup);
  return deferred ? { ...setup, fixedTokens: fixedTokens + deferred.listTokens(turn, model) } : setup;
}

function logTools(turn: Turn, specs: readonly ToolSpec[]): void {
  const logged = new Map(turn.log.state.loaded.tools.map((spec) => [spec.name, JSON.stringify(spec)]));
  for (const tool of specs) {
    if (logged.get(tool.name) !== JSON.stringify(tool)) turn.append({ type: "ToolAdded", tool });
    logged.delete(tool.name);
  }
  for (const name of logged.keys()) turn.append({ type: "ToolRemoved", name });
}

/** The event that gives the model the current facts, or undefined if they equal the latest facts in the window. */
export function changedFacts({ facts }: Setup, window: Window): Desc<"FactsSet"> | undefined {
  const known = facts === undefined ? facts : factsOf(window);
  const content = facts === "" && known !== "" ? "(None.)" : facts && asFacts(facts);
  return content === undefined || content === known ? undefined : { type: "FactsSet", content };
}
