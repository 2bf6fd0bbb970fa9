// One step's model call: its requests, and what is done between them when one fails.
import { sleep } from "../../common/async.ts";
import { clone } from "../../common/json.ts";
import type { ModelConfig, SuppliedMessage } from "../../definition/hooks.ts";
import type { ModelRequest, ModelSettings } from "../../models/model.ts";
import { Attempts, ModelError } from "../../models/model.ts";
import { budgetOf, fitWindow, measure } from "./budget.ts";
import type { Phase } from "./phase.ts";
import { messagesWithout, type Omissions, suspects } from "./rejection.ts";
import { injectReply, Request } from "./request.ts";
import type { Run } from "./run.ts";
import { resolveSetup, type Setup } from "./setup.ts";

/** When the provider reports an overflow, the budget becomes this share of what was sent. */
const OVERFLOW_SHARE = 0.9;

/** Stages the step's reply and ends `phase`. It stages no reply if a hook stops the turn before a request. */
export async function callModel(run: Run, phase: Phase, settings: ModelSettings): Promise<void> {
  const setup = await resolveSetup(run, phase.context);
  const attempts = new Attempts(setup.model);
  let budget = budgetOf(setup.model, settings);
  /** The omissions still to try after a rejection. The first is that of the next request. */
  let trials: Omissions[] | undefined;

  while (!phase.stop) {
    const tokens = await fitWindow(run, phase, setup, budget);
    const omitted = trials?.shift() ?? [];
    const { config, injected } = await configure(run, phase, setup, settings, omitted);
    if (injected !== undefined) await injectReply(run, phase, injected);
    if (injected !== undefined || phase.stop) break;

    await run.commit();
    const request = new Request(run, phase, attempts.model, tokens);
    try {
      await request.perform(config);
      // Only success shows that these were the cause.
      for (const desc of omitted) run.stage(desc);
      break;
    } catch (error) {
      if (!(error instanceof ModelError)) throw error;
      const overflowed = error.code === "context_overflow";
      const rejected = error.code === "provider_rejected";
      if (overflowed) budget = Math.floor(Math.min(budget, tokens) * OVERFLOW_SHARE);
      if (rejected) trials ??= suspects(run.log.state.window);
      const shrinks = rejected ? trials?.length : overflowed && measure(run, setup, budget).plan;
      const delayMs = shrinks ? 0 : attempts.next(error);
      if (delayMs === undefined) throw error;
      if (!shrinks) trials = undefined;

      const { code: cause, detail } = error;
      run.stage({ type: "StepRetried", attempt: run.turn.retries + 1, cause, usage: request.usage, detail });
      run.request = undefined;
      if (delayMs > 0 && !phase.stop) await sleep(delayMs, run.signal);
    }
  }
  phase.end();
}

/** The request as `onBeforeModelInvocation` leaves it, or the message that it gives in place of one. */
async function configure(
  run: Run,
  phase: Phase,
  { system, tools }: Setup,
  settings: ModelSettings,
  omitted: Omissions,
): Promise<{ config: ModelRequest; injected?: SuppliedMessage | string }> {
  const { hooks, output } = run.agent;
  const messages = system.concat(messagesWithout(run.log.state.window, omitted));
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
  await hooks.run("before:modelInvocation", phase, { config }, (returned) => {
    if ("injectMessage" in returned) injected = returned.injectMessage;
    else if (returned !== config) Object.assign(config, returned);
  });
  return { config: { messages, tools, ...edits, settings: config.settings, output: output?.json }, injected };
}
