// From a message as it was sent to the events that queue it: `onUserMessage`, and the check that it can fit.

import { describeCount, describeLimit } from "../../common/amounts.ts";
import { isErrorCode, refusalOr, TurnlogError } from "../../common/error.ts";
import { clone, type Json, toJson } from "../../common/json.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import type { AgentLimits } from "../../common/limits.ts";
import { isImage } from "../../models/attachments.ts";
import type { UserMessage } from "../definition/context.ts";
import { budgetOf } from "../definition/definition.ts";
import { failure, Interrupt, interruptionOf, type TurnEnd } from "../ending.ts";
import { epochMs, type MessageInput, saysSomething } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import { Payload, payloadChars, payloadOf, type User } from "../events/values.ts";
import type { Queued } from "../log/state.ts";
import { Phase, type PhaseRuntime, type PhaseScope } from "../phase/phase.ts";
import type { StoreWrites } from "../phase/stores.ts";
import type { Runtime } from "../runtime.ts";
import { digestIfNew } from "./ids.ts";
import type { Arrival } from "./inbox.ts";

/** Any model has room for this much, so the tokens of a shorter message are not counted here. */
const ALWAYS_FITS_CHARS = 500;

/** What the user code that checked an input returned, with the phase to finish when the input is stored. Or the cancel. */
export type Checked<Value> =
  { value: Value; phase: Phase; ending?: undefined } | { phase?: undefined; ending: TurnEnd };

/** Runs the user code that checks an input. It throws if that code refuses the input or fails, so that the sender keeps it. */
export async function checkArrival<Value>(
  runtime: PhaseRuntime,
  scope: PhaseScope,
  work: (phase: Phase) => Promise<Value>,
  writes?: StoreWrites,
): Promise<Checked<Value>> {
  const { life } = scope;
  try {
    life.check();
    await life.race(runtime.loadAgent());
    const deadlines = ["admissionTimeoutMs", "hookTimeoutMs"] as const;
    const phase = new Phase(runtime, { ...scope, deadlines, isArrival: true }, writes);
    return { value: await work(phase), phase };
  } catch (error) {
    runtime.log.life.check();
    const ending = interruptionOf(life) ?? failure(error);
    life.end(new Interrupt(ending));
    if (ending.reason === "stopped")
      throw new TurnlogError("refused", ending.detail ?? "The agent refused this message.");
    if (ending.reason !== "failed") return { ending };
    // No event holds the cause, so the log line has to name the conversation.
    const { code, message } = ending.error;
    runtime.report("request_failed", { turn: scope.id, code, message, cause: ending.cause });
    throw new TurnlogError(isErrorCode(code) ? code : "internal", message);
  }
}

/**
 * Returns the message as `onUserMessage` leaves it, or why it is refused. A notice comes from the server, so it skips
 * the hook and only has to fit. `arrival` is passed on to `Files.move`.
 */
export async function checkMessage(
  { agent, files }: Runtime,
  phase: Phase,
  given: UserMessage,
  arrival: Lifetime | undefined,
  kind: Queued["kind"] = "turn",
): Promise<Payload | TurnlogError> {
  const seen = await refusalOr(() => given.attachments && files.check(given.attachments, phase.user));
  if (seen instanceof TurnlogError) return seen;
  let payload = payloadOf({ ...given, attachments: seen });
  if (kind !== "diagnostics" && agent.hooks.has("userMessage")) {
    const { message } = await phase.hook(
      "userMessage",
      { message: clone({ id: given.id, ...payload }) },
      (returned, fields) => {
        fields.message = { ...returned, id: given.id };
      },
    );
    // A copy through JSON would copy every inline file.
    payload = payloadOf(Payload.parse({ ...message, meta: message.meta && toJson(message.meta) }));
  }
  if (!saysSomething(payload)) return new TurnlogError("refused", "content: nothing of this message is allowed.");
  const chars = payloadChars(payload);
  const { maxWindowChars } = agent.limits;
  if (chars <= ALWAYS_FITS_CHARS && !payload.attachments && !seen) return payload;
  if (chars > maxWindowChars)
    return new TurnlogError(
      "too_large",
      `The message's content is longer than ${describeLimit("maxWindowChars", maxWindowChars)}. Shorten it, or send it as a file.`,
    );
  const budget = budgetOf(await agent.model(phase));
  return refusalOr(async () => {
    const attachments = files.check(payload.attachments ?? [], phase.user);
    // Any other file that does not fit is cut or named when the request is made.
    const images = attachments.filter((file) => isImage(file) && file.forModel !== false);
    const tokens = agent.tokensOf({ role: "user", content: payload.content, attachments: images });
    if (tokens > budget)
      throw new TurnlogError(
        "too_large",
        `The message's content is too long for the model: it has about ${describeCount(tokens)} tokens, and there is room for ${describeCount(budget)}. Shorten it, or send it as a file.`,
      );
    return payloadOf({ ...payload, attachments: await files.move(attachments, phase.user, { before: seen, arrival }) });
  });
}

/** A message, a steering message or a notice, on its way into the queue. */
export interface NewMessage extends Arrival {
  id: string;
  kind: Queued["kind"];
  held: Payload & Pick<Queued, "body">;
  /** What a feature adds to the message's event. */
  fields?: Partial<Desc<"MessageQueued">>;
  /** Stands in for `at` when this message is compared with an earlier one that has the same id. */
  timing?: Json;
  /** Throws if the message is outside the agent's limits. */
  assertWithin?(limits: AgentLimits): void;
}

export function newMessage(
  { features }: Runtime,
  input: MessageInput,
  kind: NewMessage["kind"],
  user: User,
): NewMessage {
  const { id = crypto.randomUUID(), at, body } = input;
  const held = { ...payloadOf(input), ...(body && { body }) };
  const message: NewMessage = { id, kind, at: at === undefined ? at : epochMs(at), user, held };
  return features.readMessage.reduce((soFar, read) => read(soFar, input), message);
}

/** Runs the message's checks, and returns the event that queues it. Returns undefined if the message is a repeat. */
export async function prepareMessage(
  runtime: PhaseRuntime,
  { id, kind, at, user, byAdmin, held, fields, timing, assertWithin }: NewMessage,
  life: Lifetime,
  options: { assertRoom(): void; writes?: StoreWrites },
): Promise<{ queued: Desc<"MessageQueued">; phase?: Phase; ending?: TurnEnd } | undefined> {
  // A repeat may have another `body`, because frontends put the time or the page's state into it.
  const { body, ...payload } = held;
  const digest = await digestIfNew(runtime.log, id, [kind, payload, timing ?? at]);
  if (digest === undefined) return undefined;
  if (!life.ended) options.assertRoom();
  const message = { id, ...payload };
  // A message that a phase schedules is stored with that phase's outcome, after `life` has ended.
  const arrival = options.writes ? undefined : life;
  const check = async (phase: Phase): Promise<Payload | TurnlogError> =>
    (assertWithin && (await refusalOr(() => assertWithin(runtime.limits)))) ||
    checkMessage(runtime, phase, message, arrival, kind);
  const checked = await checkArrival(runtime, { id, user, step: 0, message, body, life }, check, options.writes);
  const queued = {
    ...fields,
    type: "MessageQueued",
    messageId: id,
    kind,
    content: "",
    body,
    at,
    user,
    byAdmin,
    digest,
  } as const;
  // A message that was cancelled before the hook had passed it is stored without its text, so that its turn can end.
  if (checked.ending) return { queued, ending: checked.ending };
  const { value, phase } = checked;
  if (value instanceof TurnlogError) throw value;
  // `stop` concerns this message only, so the message must not join the running turn.
  return { queued: { ...queued, ...value, kind: phase.stop ? "turn" : kind, stop: phase.stop }, phase };
}
