import { Agent, type Context, readBack, summarizeWith } from "turnlog";
import type { Env } from "./env.ts";
import { hasProvider, modelOf } from "./model.ts";
import { notes, tools } from "./tools.ts";

const instructions =
  "You are a concise, helpful assistant. Use your tools for arithmetic, the time, notes and reminders.";

/** In the instructions, each new note would cost the provider's cache of the whole conversation. */
function facts(context: Context): string | undefined {
  const saved = context.getStore(notes).get();
  return saved.length === 0 ? undefined : `The user's notes: ${JSON.stringify(saved)}`;
}

/** The example agent. Make it your own. */
export function createAgent(env: Env): Agent {
  const model = modelOf(env);
  const summarize = hasProvider(env) ? summarizeWith(model) : undefined;
  return new Agent({ name: "assistant", model, instructions, facts, tools, stores: [notes], summarize }).use(
    readBack(),
  );
}
