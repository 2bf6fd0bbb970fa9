// The `state` and `context` of an AG-UI run. They travel in the turn's `body`, so they are private and survive a restart.

import * as z from "zod";
import { TurnlogError } from "../../common/error.ts";
import { canonicalText, isRecord, type Json } from "../../common/json.ts";
import type { Context } from "../../kernel/definition/context.ts";
import { StepInput } from "../../kernel/events/inputs.ts";
import { parseInput } from "../../kernel/events/parse.ts";

/** What an AG-UI client sent with a run, besides its messages. The client can put anything here. */
export interface AgUiData {
  /** The client's state, without the entries that equal a public store. It is undefined if nothing is left. */
  state?: Json;
  /** What the page tells the agent, such as the record that is on screen. */
  context: { description: string; value: string }[];
}

export const ContextEntries = z.lazy(() => z.array(z.object({ description: z.string(), value: z.string() })));

/** The same fields as they were posted. */
export type PostedData = Pick<AgUiData, "context"> & { state?: unknown };

/**
 * Returns the `state` and `context` that an AG-UI client sent for this turn. Both are empty in a turn that began another way.
 *
 * @example
 * const handler = (_, context) => Selection.parse(agUiData(context).state).rows.length;
 */
export function agUiData({ turn }: Pick<Context, "turn">): AgUiData {
  // Any client can post a `body`, so the field may hold anything.
  const data = turn.body?.agUi;
  if (typeof data !== "object" || data === null || Array.isArray(data)) return { context: [] };
  return { state: data.state, context: ContextEntries.safeParse(data.context).data ?? [] };
}

/**
 * A value for the agent's `facts` option, which gives the model an AG-UI client's `context` as data.
 *
 * @example
 * const agent = new Agent({ model, facts: agUiFacts });
 */
export function agUiFacts(context: Pick<Context, "turn">): string {
  const lines = agUiData(context).context.map(({ description, value }) => `${description}: ${value}`);
  return lines.join("\n");
}

/** A client sends back the state that it was given. Storing that with every turn would copy the stores again and again. */
export function withoutStores({ state, context }: PostedData, stores: Record<string, Json>): PostedData | undefined {
  let own = state ?? undefined;
  if (isRecord(state)) {
    const changed = Object.entries(state).filter(
      ([name, value]) => !Object.hasOwn(stores, name) || canonicalText(value) !== canonicalText(stores[name]),
    );
    own = changed.length > 0 ? Object.fromEntries(changed) : undefined;
  }
  if (own !== undefined) return { state: own, context };
  return context.length > 0 ? { context } : undefined;
}

/** Adds `data` to a turn's body, and checks that the two fit together. */
export function bodyWith(body: StepInput["body"], data: PostedData): StepInput["body"] {
  try {
    return parseInput(StepInput, { body: { ...body, agUi: data } }).body;
  } catch (error) {
    if (!(error instanceof TurnlogError)) throw error;
    throw new TurnlogError(error.code, `state, context and forwardedProps do not fit in the turn. ${error.message}`);
  }
}
