// Gets one step's reply: fits the window, sends the request, and retries or asks a fallback model if the request fails.

import { sleep } from "../../common/async.ts";
import { chain, type Middleware } from "../../common/middleware.ts";
import { Attempts } from "../../models/attempts.ts";
import { billedOutputOf, type Model, ModelError, type ModelRequest, type ModelSettings } from "../../models/model.ts";
import { requestReply } from "../../models/request.ts";
import { budgetOf, replyRoomOf } from "../definition/definition.ts";
import type { TurnEnd } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import type { FinishReason } from "../events/values.ts";
import { currentIndex, type Window, windowWithout } from "../log/window.ts";
import { RequestRefused } from "../model-request.ts";
import type { Phase } from "../phase/phase.ts";
import { estimateAll, FittedWindow, measure } from "./fit.ts";
import { fit } from "./fitted.ts";
import { ReplyRequest } from "./request.ts";
import { injectedReply } from "./review.ts";
import { configure, resolveSetup, type Setup } from "./setup.ts";
import type { Turn } from "./turn.ts";

/** When the provider reports an overflow, the budget becomes this share of what was sent. */
const OVERFLOW_SHARE = 0.9;

/** One attempt at a step's reply, before `onBeforeModelInvocation` has seen it. */
export interface ReplyAttempt {
  turn: Turn;
  phase: Phase;
  setup: Setup;
  settings: ModelSettings;
  model: Model;
  fitted: FittedWindow;
  /** The parts of the window that middleware has left out of this request. The list is stored with the reply. */
  without?: Desc<"Pruned">[];
  /** Whether the turn fails if this attempt ends in `error`, because no retry and no fallback is left. */
  isLastChance(error: ModelError): boolean;
}

/** A step whose model, instructions and tools are known. */
export type ReplyStep = Pick<ReplyAttempt, "turn" | "phase" | "setup" | "settings" | "model">;

/** A spend cap or a hook refused the step's request. Unless middleware tries a smaller request, the turn is stopped. */
export class ReplyRefused extends Error {}

/** Wraps each attempt. It resolves when the step is over, or rejects with a `ModelError` to start the next attempt. */
export type ReplyMiddleware = Middleware<ReplyAttempt>;

/**
 * Asks the model for the step's reply, and appends the reply to the log together with the store writes that hooks have
 * collected in `phase`. If a hook stops the turn before a request is sent, there is no reply.
 */
export async function callModel(
  turn: Turn,
  phase: Phase,
  settings: ModelSettings,
  middleware: readonly ReplyMiddleware[],
): Promise<void> {
  const setup = await resolveSetup(turn, phase);
  const attemptReply = chain(middleware, ask);
  const attempts = new Attempts(setup.model);
  let budget = budgetOf(setup.model, settings);
  const maxOutputTokens = billedOutputOf(setup.model, settings).maxOutputTokens ?? replyRoomOf(setup.model);
  let step: ReplyStep | undefined;
  for (;;) {
    // A fallback model may take other types of file than the first model.
    if (step?.model !== attempts.model) {
      step = { turn, phase, setup, settings, model: attempts.model };
      if (!phase.stop) for (const prepare of turn.runtime.features.beforeFit) await prepare(step);
    }
    const fitted = phase.stop
      ? new FittedWindow(turn.log.state.window)
      : await fit(turn, phase, setup, { budget, maxOutputTokens });
    const isLastChance = (error: ModelError): boolean => attempts.isLast(error);
    try {
      return await attemptReply({ ...step, fitted, isLastChance });
    } catch (error) {
      if (error instanceof ReplyRefused) {
        turn.finish(phase, []);
        return turn.append({ type: "StopRequested", detail: error.message, refused: true });
      }
      if (!(error instanceof ModelError)) throw error;
      if (error.code === "context_overflow") {
        budget = Math.floor(Math.min(budget, fitted.tokens) * OVERFLOW_SHARE);
        if (measure(turn.agent, fitted.window, setup.fixedTokens, budget).plan) {
          logRetry(turn, { cause: error.code, detail: error.detail });
          continue;
        }
      }
      const delayMs = attempts.next(error);
      if (delayMs === undefined) throw error;
      logRetry(turn, { cause: error.code, detail: error.detail, retryAt: Math.ceil(Date.now() + delayMs) });
      if (delayMs > 0 && !phase.stop) await sleep(delayMs, turn.life.signal);
    }
  }
}

/**
 * Logs that the turn's latest request is abandoned, so that clients drop its deltas. Call this before the next request.
 */
export function logRetry(turn: Turn, fields: Omit<Desc<"StepRetried">, "type" | "attempt" | "usage">): void {
  turn.append({ type: "StepRetried", attempt: turn.state.retries + 1, ...fields, usage: turn.request?.usage });
  turn.request = undefined;
}

/** Makes the request and stores its reply. After an empty reply, the model is asked once more. */
async function ask(attempt: ReplyAttempt, wasEmpty = false): Promise<void> {
  const { turn, phase, setup, settings, model, fitted, without = [] } = attempt;
  const window = windowWithout(fitted.window, without);
  const configured = phase.stop ? undefined : await configure(turn, phase, setup, settings, window);
  if (!configured || configured.injected !== undefined || phase.stop) {
    // The pruning is stored with an injected reply too, or an agent whose hooks supply every reply would never be
    // pruned.
    const injected = configured?.injected;
    const reply = injected === undefined ? undefined : await injectedReply(turn, phase, injected);
    turn.finish(phase, reply ? [...fitted.events, withWithheld(reply, configured?.withheld)] : []);
    return;
  }
  const offer = turn.tools?.deferred?.offer(attempt, configured) ?? configured;
  const withoutFields = without.flatMap(({ part, name = "" }) => (part === "field" ? name : []));
  const config = withoutFields.length > 0 ? { ...offer.config, withoutFields } : offer.config;
  const inputTokens = window === fitted.window ? fitted.tokens : estimateAll(turn.agent, window, setup.fixedTokens);
  const { offered = config.tools, send = requestReply } = offer;
  turn.offered = offered;
  const marks = { edited: configured.edited, without: without.length > 0 ? without : undefined };
  const input = { model, config, offered, send, inputTokens, pruning: fitted.events };
  const request = new ReplyRequest(turn, phase, input, marks);
  const answer = await request.perform().catch((error: unknown) => {
    if (turn.request === request && !turn.life.ended) logUnanswered(attempt, configured.edited);
    throw error;
  });
  if (answer instanceof RequestRefused) throw new ReplyRefused(answer.message);
  const { reply, isEmpty, sent } = answer;
  const { finishReason } = reply.desc;
  if (isEmpty && !wasEmpty && finishReason !== "length") {
    logUnanswered(attempt, configured.edited);
    logRetry(turn, { cause: "empty_reply" });
    return ask(attempt, true);
  }
  const end = isEmpty && endOfEmptyReply(finishReason, sent, turn.state.steps > 0 || followsCalls(window));
  turn.finish(phase, [...fitted.events, { ...reply, desc: withWithheld(reply.desc, offer.withheld) }]);
  turn.request = undefined;
  if (end) turn.end(end);
  turn.life.check();
}

/** Logs how a request that got no reply differed from the window. If there is a reply, the reply's event says that. */
function logUnanswered({ turn, setup, model, fitted, without = [] }: ReplyAttempt, edited: string | undefined): void {
  const changes = [
    ...fitted.events.flatMap(({ desc }) =>
      desc.type === "Pruned" || desc.type === "ContextPruned" || desc.type === "FactsSet" ? desc : [],
    ),
    // A file's name is left out, so that the redaction of its message has nothing to remove here.
    ...without.flatMap(({ name: _, ...omission }) => (omission.reason === undefined ? omission : [])),
  ];
  if (changes.length > 0 || edited !== undefined || model !== setup.model)
    turn.append({ type: "RequestUnanswered", model: model.name, changes, edited });
}

/** Records the tools that a hook took out, so that the reply's calls cannot search for them or call them by name. */
function withWithheld(reply: Desc<"AssistantMessage">, withheld: string[] = []): Desc<"AssistantMessage"> {
  return withheld.length > 0 && reply.toolCalls.length > 0 ? { ...reply, withheld } : reply;
}

/** Whether the model's latest reply to the current message made calls. Their results may have come in a later turn. */
function followsCalls({ entries }: Window): boolean {
  const at = entries.findLastIndex(({ message }) => message.role === "assistant");
  const reply = entries[at]?.message;
  return at > currentIndex(entries) && reply?.role === "assistant" && reply.toolCalls.length > 0;
}

/**
 * How an empty reply ends the turn. After tool calls an empty reply is not an error: the model may have nothing to add.
 */
function endOfEmptyReply(
  finishReason: FinishReason,
  request: ModelRequest,
  hasMadeCalls: boolean,
): TurnEnd | undefined {
  const failed = (message: string): TurnEnd => ({ reason: "failed", error: { code: "empty_reply", message } });
  if (finishReason !== "length") return hasMadeCalls ? undefined : failed("The model's reply was empty, twice.");
  const used = "The model used all its output tokens before its first word.";
  if (!request.isLimitImposed) return failed(`${used} Raise \`maxOutputTokens\`, or lower its reasoning.`);
  return { reason: "stopped", detail: `${used} A spending limit had lowered them.` };
}
