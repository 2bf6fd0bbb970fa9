// From a message as it was sent to the events that queue it: `onUserMessage`, and the check that it can fit.

import { isErrorCode, refusalOr, TurnlogError } from "../../common/error.ts";
import { clone, toJson } from "../../common/json.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { assertInterval, firstRun } from "../../features/cron/series.ts";
import type { UserMessage } from "../definition/context.ts";
import { budgetOf } from "../definition/definition.ts";
import { failure, Interrupt, interruptionOf, type TurnEnd } from "../ending.ts";
import { epochMs, type MessageInput, saysSomething } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import { Payload, payloadChars, payloadOf, type User } from "../events/values.ts";
import type { Queued } from "../log/state.ts";
import { Phase, type PhaseScope, type Runtime } from "../phase/phase.ts";
import type { StoreWrites } from "../phase/stores.ts";
import { digestIfNew } from "./ids.ts";
import type { Arrival } from "./inbox.ts";

/** Any model has room for this much, so a short message is not counted twice. */
const ALWAYS_FITS_CHARS = 500;

/** What an arrival's user code gave, with the phase to finish when it is stored; or the cancel that cut it short. */
export type Taken<Value> = { value: Value; phase: Phase; ending?: undefined } | { phase?: undefined; ending: TurnEnd };

/** Runs the user code of something on its way in. It throws if that code refuses it or fails, so the sender keeps it. */
export async function checkArrival<Value>(
  runtime: Runtime,
  scope: PhaseScope,
  work: (phase: Phase) => Promise<Value>,
  writes?: StoreWrites,
): Promise<Taken<Value>> {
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
 * The message as `onUserMessage` leaves it, or why it is refused. A notice is the server's, so it only has to fit.
 * `arrival` is as for `Files.move`.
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
    return new TurnlogError("too_large", `content: the message is over maxWindowChars (${maxWindowChars}).`);
  const budget = budgetOf(await agent.model(phase));
  return refusalOr(async () => {
    const attachments = files.check(payload.attachments ?? [], phase.user);
    const tokens = agent.tokensOf({ role: "user", content: payload.content, attachments });
    if (tokens > budget)
      throw new TurnlogError(
        "too_large",
        `content: the message has about ${tokens} tokens, and the model's context has room for ${budget}.`,
      );
    return payloadOf({ ...payload, attachments: await files.move(attachments, phase.user, { before: seen, arrival }) });
  });
}

/** A message, a steering message or a notice, on its way into the queue. */
export interface Sent extends Arrival, Pick<Queued, "cron" | "timeZone"> {
  id: string;
  kind: Queued["kind"];
  held: Payload & Pick<Queued, "body">;
}

export function sentOf(
  { id = crypto.randomUUID(), at, cron, timeZone, body, ...payload }: MessageInput,
  kind: Sent["kind"],
  user: User,
): Sent {
  const when =
    cron === undefined
      ? { at: at === undefined ? at : epochMs(at) }
      : { at: firstRun({ cron, timeZone }), cron, timeZone };
  return { id, kind, ...when, user, held: { ...payloadOf(payload), ...(body && { body }) } };
}

/** The event that queues a message, once all that can wait is done. It gives nothing for a repeat. */
export async function prepareMessage(
  runtime: Runtime,
  { id, kind, at, cron, timeZone, user, byAdmin, held }: Sent,
  life: Lifetime,
  options: { assertRoom(): void; writes?: StoreWrites },
): Promise<{ queued: Desc<"MessageQueued">; phase?: Phase; ending?: TurnEnd } | undefined> {
  // `body` is no part of what is repeated: frontends put the time, or the page's state, into it.
  const { body, ...payload } = held;
  const digest = await digestIfNew(runtime.log, id, [kind, payload, cron === undefined ? at : [cron, timeZone]]);
  if (digest === undefined) return undefined;
  if (!life.ended) options.assertRoom();
  const message = { id, ...payload };
  // What a phase schedules is stored with that phase's outcome, after `life` has ended.
  const arrival = options.writes ? undefined : life;
  const check = async (phase: Phase): Promise<Payload | TurnlogError> =>
    (cron !== undefined && (await refusalOr(() => assertInterval({ cron, timeZone }, runtime.limits)))) ||
    checkMessage(runtime, phase, message, arrival, kind);
  const checked = await checkArrival(runtime, { id, user, step: 0, message, body, life }, check, options.writes);
  const queued = {
    type: "MessageQueued",
    messageId: id,
    kind,
    content: "",
    body,
    at,
    cron,
    timeZone,
    user,
    byAdmin,
    digest,
  } as const;
  // A message that was cancelled before the hook had passed it is stored without its text, so that its turn can end.
  if (checked.ending) return { queued, ending: checked.ending };
  const { value, phase } = checked;
  if (value instanceof TurnlogError) throw value;
  // `stop` concerns this message only, so it must not join the running turn.
  return { queued: { ...queued, ...value, kind: phase.stop ? "turn" : kind, stop: phase.stop }, phase };
}
