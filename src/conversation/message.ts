// From a message as it was sent to the events that queue it: `onUserMessage`, and the check that it can fit.

import type { MaybePromise } from "../common/async.ts";
import { isErrorCode, report, TurnlogError } from "../common/error.ts";
import { clone, toJson } from "../common/json.ts";
import { Lifetime } from "../common/lifetime.ts";
import type { UserMessage } from "../definition/context.ts";
import { budgetOf } from "../definition/definition.ts";
import { epochMs, MessageInput, type MessageLike, parseValue, saysSomething } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import { Payload, payloadChars, payloadOf, type User } from "../events/values.ts";
import { undoneKey } from "../log/journal.ts";
import { type Queued, scheduledCount } from "../log/state.ts";
import { type Ending, failure, Interrupt, interruptionOf, withdrawal } from "./ending.ts";
import { type Arrival, digestIfNew, type Inbox } from "./inbox.ts";
import { type Home, Phase, type Purpose } from "./phase.ts";
import { assertInterval, firstRun } from "./series.ts";
import type { StoreWrites } from "./stores.ts";

/** Any model has room for this much, so a short message is not counted twice. */
const ALWAYS_FITS_CHARS = 500;

/** What an arrival's user code gave, with the phase to finish when it is stored; or what cut that code short. */
export type Taken<Value> = { value: Value; phase: Phase; ending?: undefined } | { phase?: undefined; ending: Ending };

/** Runs the user code of something on its way in. It throws if that code refuses it. */
export async function checkArrival<Value>(
  home: Home,
  purpose: Purpose,
  work: (phase: Phase) => Promise<Value>,
  writes?: StoreWrites,
): Promise<Taken<Value>> {
  const { life } = purpose;
  try {
    life.check();
    await life.race(home.loadAgent());
    const deadlines = ["admissionTimeoutMs", "hookTimeoutMs"] as const;
    const phase = new Phase(home, { ...purpose, deadlines, isArrival: true }, writes);
    return { value: await work(phase), phase };
  } catch (error) {
    home.log.life.check();
    const ending = interruptionOf(life) ?? failure(error);
    life.end(new Interrupt(ending));
    if (ending.reason === "stopped")
      throw new TurnlogError("refused", ending.detail ?? "The agent refused this message.");
    return { ending };
  }
}

/** The message as `onUserMessage` leaves it, or why it is refused. A notice is the server's, so it only has to fit. */
export async function checkMessage(
  { agent, files }: Home,
  phase: Phase,
  given: UserMessage,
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
    return payloadOf({ ...payload, attachments: await files.move(attachments, phase.user, seen) });
  });
}

/** Keeps a refusal of ours apart from a throw of the user's code, which fails a turn. */
export async function refusalOr<T>(work: () => MaybePromise<T>): Promise<T | TurnlogError> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof TurnlogError) return error;
    throw error;
  }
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
  home: Home,
  { id, kind, at, cron, timeZone, user, byAdmin, held }: Sent,
  life: Lifetime,
  options: { assertRoom(): void; writes?: StoreWrites },
): Promise<{ queued: Desc<"MessageQueued">; phase?: Phase; ending?: Ending } | undefined> {
  const digest = await digestIfNew(home.log, id, [kind, held, cron === undefined ? at : [cron, timeZone]]);
  if (digest === undefined) return undefined;
  if (!life.ended) options.assertRoom();
  const { body, ...payload } = held;
  const message = { id, ...payload };
  const check = async (phase: Phase): Promise<Payload | TurnlogError> =>
    (cron !== undefined && (await refusalOr(() => assertInterval({ cron, timeZone }, home.limits)))) ||
    checkMessage(home, phase, message, kind);
  const checked = await checkArrival(home, { id, user, step: 0, message, body, life }, check, options.writes);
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
  // A message that the hook did not get through is stored without its text, so that its turn can end in the log.
  if (checked.ending && kind === "diagnostics" && checked.ending.reason === "failed") throw errorOf(checked.ending);
  if (checked.ending) return { queued, ending: checked.ending };
  const { value, phase } = checked;
  if (value instanceof TurnlogError) throw value;
  // `stop` concerns this message only, so it must not join the running turn.
  return { queued: { ...queued, ...value, kind: phase.stop ? "turn" : kind, stop: phase.stop }, phase };
}

/** For a request that has no turn to fail. */
export function errorOf({ error, cause }: Extract<Ending, { reason: "failed" }>): TurnlogError {
  report("request_failed", { ...error, cause });
  return new TurnlogError(isErrorCode(error.code) ? error.code : "internal", error.message);
}

/** `context.schedule`. The message's hook is part of the phase that asked, and it is stored with that phase's outcome. */
export async function schedule(
  home: Home,
  inbox: Inbox,
  message: MessageLike,
  phase: Phase,
): Promise<{ turn: string }> {
  phase.assertOpen();
  const { purpose } = phase;
  if (purpose.isArrival)
    throw new TurnlogError(
      "misconfigured",
      "A scheduled message passes onUserMessage too, so call `schedule` from a later hook.",
    );
  if (home.log.state.lineage)
    throw new TurnlogError("misconfigured", "A sub-agent ends with its task, so it cannot schedule a message.");
  const sent = sentOf(parseValue(MessageInput, message), "turn", phase.user);
  // An id names one turn for good, so what a regenerated turn schedules again needs another.
  while (message.id !== undefined && home.log.find(undoneKey(sent.id))) sent.id += "+";
  const assertRoom = (): void => {
    const ahead = [...(purpose.phases ?? [phase])].flatMap(({ scheduled }) => [...scheduled.values()]);
    const { maxScheduledTurns } = home.limits;
    if (scheduledCount(home.log.state, Date.now()) + ahead.length >= maxScheduledTurns)
      throw new TurnlogError(
        "rate_limited",
        `No more can be scheduled until someone writes again, or for a day (maxScheduledTurns is ${maxScheduledTurns}).`,
      );
    inbox.assertRoom(
      sent,
      ahead.map(({ queued }) => ({ held: queued })),
    );
  };
  const life = new Lifetime(purpose.life);
  try {
    const prepared = await prepareMessage(home, sent, life, { assertRoom, writes: phase.writes });
    phase.assertOpen();
    if (prepared) {
      assertRoom();
      const queued = { ...prepared.queued, scheduledBy: purpose.id };
      const withdrawn = prepared.ending ? withdrawal(queued, prepared.ending) : [];
      phase.scheduled.set(sent.id, {
        queued,
        events: [{ desc: queued, turn: sent.id }, ...withdrawn],
      });
    }
    return { turn: sent.id };
  } finally {
    life.end();
  }
}
