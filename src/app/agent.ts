import { Agent, type Context, readBack, summarizeWith } from "turnlog";
import { documents } from "turnlog/documents";
import { scripts } from "turnlog/scripts";
import { images } from "turnlog/worker";
import type { Env } from "./env.ts";
import { hasProvider, modelOf } from "./model.ts";
import { timerTool } from "./timer.ts";
import { HELPER, helperTools, notes, tools } from "./tools.ts";

const instructions =
  "You are a concise, helpful assistant. Use your tools for arithmetic, the time, notes, reminders and timers.";

/**
 * The notes are passed as facts. In the instructions, each new note would invalidate the provider's whole prompt cache.
 */
function facts(context: Context): string | undefined {
  const saved = context.getStore(notes).get();
  return saved.length === 0 ? undefined : `The user's notes: ${JSON.stringify(saved)}`;
}

/** Creates the example agent, or the sub-agent that it calls if `agent` names one. Replace them with your own. */
export function createAgent(env: Env, agent: string | undefined): Agent {
  const model = modelOf(env);
  if (agent === HELPER)
    return new Agent({ name: HELPER, model, instructions: "Do the task, and answer briefly.", tools: helperTools });
  return new Agent({
    name: "assistant",
    model,
    instructions,
    facts,
    tools: [...tools, timerTool(env.TIMER)],
    stores: [notes],
    summarize: hasProvider(env) ? summarizeWith(model) : undefined,
  })
    .use(readBack())
    .use(documents())
    .use(scripts())
    .use(images(env.IMAGES));
}
