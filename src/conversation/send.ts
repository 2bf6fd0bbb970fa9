// Admitting a message, a steering message or a notice into the durable queue.
import { TurnlogError } from "../common/error.ts";
import { byteLength } from "../common/text.ts";
import { epochMs, type MessageInput } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import type { Payload, User } from "../events/values.ts";
import { payloadOf } from "../events/values.ts";
import { turnKey } from "../log/history.ts";
import type { Receipt } from "../log/pages.ts";
import { isDue, type Queued } from "../log/state.ts";
import { type Admission, assertUnused, judgeRepeat } from "./admissions.ts";
import { withdraw } from "./cancel.ts";
import type { Runner } from "./runner.ts";
import { type Screened, screen, sizeProblem } from "./screen.ts";
import { closeCalls } from "./turn/ending.ts";
import { Phase } from "./turn/phase.ts";
import { Scope } from "./turn/scope.ts";

type Kind = Queued["kind"];

export function send(runner: Runner, input: MessageInput, user: User, kind: Kind = "turn"): Promise<Receipt> {
  const admission = admissionOf(input, kind);
  return runner.admissions.run(admission, kind, async () => {
    const { turn, queued, checkRoom, store } = await prepareMessage(runner, admission, input, user, kind);
    if (!queued) return { turn };
    checkRoom([]);
    await runner.register(kind === "diagnostics" ? "" : queued.content);
    assertUnused(runner.log, turn);
    store();
    runner.advance();
    return { turn };
  });
}

/** A message that has been through all that can wait. */
export interface Prepared {
  turn: string;
  /** Nothing for a repeat. */
  queued?: Desc<"MessageQueued">;
  /** Throws if the queue cannot take it after `others`. */
  checkRoom(others: Desc<"MessageQueued">[]): void;
  /** Stages it, in one tick. */
  store(): void;
}

export function admissionOf(
  { id = crypto.randomUUID(), at = 0 }: Pick<MessageInput, "id" | "at">,
  kind: Kind,
): Admission {
  return { id, due: isDue({ kind, at: epochMs(at) }, Date.now()), cancelled: false };
}

export async function prepareMessage(
  runner: Runner,
  admission: Admission,
  input: MessageInput,
  user: User,
  kind: Kind,
): Promise<Prepared> {
  const { log } = runner;
  const { id } = admission;
  const given = payloadOf(input);
  const at = input.at === undefined ? undefined : epochMs(input.at);
  const { repeat, digest } = await judgeRepeat(log, id, [kind, given, at]);
  if (repeat) return { turn: id, checkRoom() {}, store() {} };

  const screened =
    kind === "diagnostics"
      ? await screenNotice(runner, id, given, user)
      : await screen(runner, admission, { id, ...given }, user);
  // A message that the hook did not get through is stored without its text, so that its turn can end in the log.
  const payload = screened.ending ? { content: "" } : screened.payload;
  const stop = screened.ending ? undefined : screened.phase.stop;
  // `stop` concerns this message only, so it must not join the running turn.
  const queued: Desc<"MessageQueued"> = {
    type: "MessageQueued",
    messageId: id,
    kind: stop ? "turn" : kind,
    ...payload,
    at,
    user,
    digest,
    stop,
  };

  const store = (): void => {
    if (log.find(turnKey(id)) !== undefined) return;
    runner.logTurnEndWatch();
    const turn = queued.kind === "turn" ? id : (log.state.turn?.id ?? (kind === "steer" ? id : undefined));
    log.stage(queued, { turn, key: turnKey(id) });
    if (screened.ending) {
      withdraw(runner, queued, screened.ending);
      return;
    }
    screened.phase.scope.eventTurn = turn;
    screened.phase.end();
    if (admission.cancelled) withdraw(runner, queued, { reason: "cancelled" });
    else if (closesCalls(runner, queued)) closeCalls(log, id, "the user sent another message");
  };
  return { turn: id, queued, store, checkRoom: (others) => screened.ending || assertRoom(runner, queued, others) };
}

/** A notice comes from the server's side, so no hook sees it. It only has to fit. */
async function screenNotice(runner: Runner, id: string, payload: Payload, user: User): Promise<Screened> {
  await runner.loadAgent();
  const phase = new Phase(new Scope(runner, id, user));
  const problem = await sizeProblem(runner, phase, payload).finally(() => phase.scope.close());
  if (problem) throw new TurnlogError("too_large", problem);
  return { payload, phase };
}

function closesCalls({ log: { state } }: Runner, message: Desc<"MessageQueued">): boolean {
  return (
    state.waiting !== undefined &&
    isDue(message, Date.now()) &&
    !state.calls.some(({ pending }) => pending?.whileWaiting)
  );
}

const sizes = new WeakMap<object, number>();

function bytesOf(message: Payload): number {
  const bytes = sizes.get(message) ?? byteLength(JSON.stringify(payloadOf(message)));
  sizes.set(message, bytes);
  return bytes;
}

function assertRoom(runner: Runner, message: Desc<"MessageQueued">, others: Desc<"MessageQueued">[]): void {
  const { turn, waiting } = runner.log.state;
  const queue = [...runner.log.state.queue, ...others];
  // A message that gets the queue moving always has room, or notices and schedules could fill it for good.
  if ((!turn && !waiting && isDue(message, Date.now())) || closesCalls(runner, message)) return;
  const { maxQueuedMessages, maxQueuedBytes } = runner.limits;
  if (queue.length >= maxQueuedMessages) {
    throw new TurnlogError(
      "queue_full",
      `The queue is at maxQueuedMessages (${maxQueuedMessages}). Send it again later.`,
    );
  }
  if (queue.reduce((sum, queued) => sum + bytesOf(queued), bytesOf(message)) > maxQueuedBytes) {
    throw new TurnlogError(
      "queue_full",
      `The queue would be over maxQueuedBytes (${maxQueuedBytes}). Send it again later.`,
    );
  }
}
