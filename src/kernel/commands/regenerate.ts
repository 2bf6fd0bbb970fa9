// The commands that start a turn with no queued message: going on, and answering again.

import { TurnlogError } from "../../common/error.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { closeBackgroundWork, closeFeatures } from "../closing.ts";
import type { Conversation } from "../conversation.ts";
import { closedCallEvents, interruptionOf, type TurnEnd } from "../ending.ts";
import { RegenerateInput, StepInput } from "../events/inputs.ts";
import { withId } from "../events/parse.ts";
import { payloadOf } from "../events/values.ts";
import { assertUnused, digestIfNew } from "../inbox/ids.ts";
import type { Arrival } from "../inbox/inbox.ts";
import { checkArrival, checkMessage } from "../inbox/message.ts";
import { aboutSeqOf } from "../inbox/queue.ts";
import type { NewEvent } from "../log/log.ts";
import type { Receipt } from "../log/result.ts";
import type { Queued } from "../log/state.ts";
import type { Caller } from "./command.ts";
import type { CommandDefinitions } from "./definition.ts";
import { assertNotRunning, planRewind, planStep, runsAs } from "./rewind.ts";
import { withdrawAtOnce } from "./send.ts";

export const stepCommand: CommandDefinitions["step"] = {
  schema: StepInput,
  withIds: withId,
  access: "write",
  run: step,
};

export const regenerateCommand: CommandDefinitions["regenerate"] = {
  schema: RegenerateInput,
  withIds: withId,
  access: "write",
  run: regenerate,
};

function step(
  conversation: Conversation,
  { id = crypto.randomUUID(), body }: StepInput,
  caller: Caller,
): Promise<Receipt> {
  const { log, turns } = conversation;
  return admitTurn(conversation, { id, user: caller.user, held: { body } }, ["step"], async (life, digest) => {
    assertUnused(log, id);
    if (life.ended) return interruptionOf(life);
    turns.start(id, { trigger: "step", user: planStep(log, caller), digest, body });
    return undefined;
  });
}

function regenerate(
  conversation: Conversation,
  { id = crypto.randomUUID(), body, ...input }: RegenerateInput,
  caller: Caller,
): Promise<Receipt> {
  const { log, stores } = conversation;
  const isEdit = input.content !== undefined;
  const arrival = { id, user: caller.user, held: { ...input, body } };
  return admitTurn(conversation, arrival, ["regenerate", input], async (life, digest) => {
    const plan = planRewind(log, input.messageId, caller);
    const { target, author } = plan;
    if (isEdit && plan.isTurn)
      throw new TurnlogError("invalid_request", "messageId: this turn has no message to edit.");
    const toSeq = isEdit ? target.seq - 1 : target.seq;
    const user = isEdit ? caller.user : runsAs(author, caller);
    // An edit keeps what it does not replace.
    const message = { id: target.id, ...payloadOf({ ...target, ...input }) };
    const checked = await checkArrival(conversation, { id, user, step: 0, message, body, life }, async (phase) => {
      const { agent } = conversation;
      for (const store of agent.stores.values()) {
        const write = store.rewind && stores.writeAt(store, toSeq, isEdit && !target.steered ? target.turn : undefined);
        if (write && write.seq !== stores.seqOf(store.name)) phase.writes.replace(store, write.text, write.seq);
      }
      return isEdit ? checkMessage(conversation, phase, message, life) : undefined;
    });
    assertUnused(log, id);
    if (checked.ending || life.ended) return checked.ending ?? interruptionOf(life);
    const { value: edit, phase } = checked;
    if (edit instanceof TurnlogError) throw edit;
    // A schedule may have had its turn while user code ran.
    const { notices, turns } = plan.seq === log.state.seq ? plan : planRewind(log, target.id, caller);
    assertNotRunning(log);
    // A message or notice that reports on a job or a schedule of a discarded turn is discarded too.
    const isAboutDiscarded = (report: Parameters<typeof aboutSeqOf>[0]): boolean => (aboutSeqOf(report) ?? 0) > toSeq;
    const withdraws = (queued: Queued): boolean =>
      isAboutDiscarded(queued) ||
      (queued.scheduledBy !== undefined && turns.has(queued.scheduledBy) && queued.seq > toSeq);
    const why = "the reply was discarded";
    const before: NewEvent[] = [
      ...closedCallEvents(log.state, why).map((desc) => ({ desc, turn: undefined })),
      { type: "Rewound", toSeq, dropsFacts: true },
      ...closeBackgroundWork(log.state, { why, afterSeq: toSeq, withdraws, isUndone: () => true }),
      ...closeFeatures(conversation, "rewind"),
      ...notices.filter((desc) => !isAboutDiscarded(desc)),
    ];
    const edited =
      edit &&
      ({ type: "UserMessage", ...edit, messageId: target.id, steered: target.steered, author: user.id } as const);
    conversation.turns.start(id, { trigger: "regenerate", user, digest, body }, { before, phase, message: edited });
    return undefined;
  });
}

/** Admits a command that is a turn of its own. `work` starts that turn, or returns how the turn ends without starting. */
function admitTurn(
  conversation: Conversation,
  arrival: Omit<Arrival, "kind"> & { id: string },
  asked: unknown,
  work: (life: Lifetime, digest: string) => Promise<TurnEnd | undefined>,
): Promise<Receipt> {
  const { log, inbox } = conversation;
  const { id, user } = arrival;
  return inbox.admit({ ...arrival, kind: "command" }, async (life) => {
    const digest = await digestIfNew(log, id, asked);
    const ending = digest === undefined ? undefined : await work(life, digest);
    log.life.check();
    if (ending) {
      // The turn is stored like that of a message which was withdrawn from the queue.
      const queued = { type: "MessageQueued", messageId: id, kind: "turn", content: "", user, digest } as const;
      log.append([queued], id);
      withdrawAtOnce(conversation, queued, ending);
    }
    return { turn: id };
  });
}
