// The model, instructions and tools of one step.

import type { Context } from "../../definition/context.ts";
import type { ModelMessage, ToolSpec } from "../../events/values.ts";
import type { Log } from "../../log/log.ts";
import type { Model } from "../../models/model.ts";
import type { Run } from "./run.ts";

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
export async function resolveSetup(run: Run, context: Context): Promise<Setup> {
  const { agent } = run;
  const model = await agent.model(context);
  const prompt = await agent.prompt(context);
  run.tools = await agent.tools(context);
  const specs = Array.from(run.tools.values(), ({ spec }) => spec);
  const { loaded } = run.log.state;
  if (model.name !== loaded.model) run.stage({ type: "ModelLoaded", name: model.name });
  if (prompt !== loaded.prompt) run.stage({ type: "SystemPromptSet", prompt });

  const before = latest.get(run.log);
  const sameTools = before?.tools.length === specs.length && specs.every((spec, index) => spec === before.tools[index]);
  if (!sameTools) logTools(run, specs);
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
  latest.set(run.log, setup);
  return setup;
}

function logTools(run: Run, specs: readonly ToolSpec[]): void {
  const logged = new Map(run.log.state.loaded.tools.map((spec) => [spec.name, JSON.stringify(spec)]));
  for (const tool of specs) {
    if (logged.get(tool.name) !== JSON.stringify(tool)) run.stage({ type: "ToolAdded", tool });
    logged.delete(tool.name);
  }
  for (const name of logged.keys()) run.stage({ type: "ToolRemoved", name });
}
