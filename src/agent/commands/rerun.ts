// Turns that no queued message starts: going on, and answering again.
import { TurnlogError } from "../../common/error.ts";
import { MAX_REWIND_EVENTS } from "../../common/limits.ts";
import { payloadOf, turnKey, visibleEventsBefore } from "../../conversation/format.ts";
import type { Log } from "../../conversation/log.ts";
import { type Message, messageOf } from "../../conversation/messages.ts";
import { statusOf } from "../../conversation/state.ts";
import type { User } from "../../events/values.ts";
import type { Runner } from "../runner.ts";
import { closeCalls } from "../turn/ending.ts";
import { judgeRepeat, type Receipt } from "./admissions.ts";
import { withdraw } from "./cancel.ts";
import type { RegenerateInput, StepInput } from "./inputs.ts";
import { screen } from "./screen.ts";
import { admissionOf } from "./send.ts";

export function step(runner: Runner, { id = crypto.randomUUID() }: StepInput, user: User): Promise<Receipt> {
  const { log } = runner;
  return runner.admissions.run(async () => {
    const { repeat, digest } = await judgeRepeat(log, id, ["step"]);
    if (repeat) return { turn: id };
    await runner.register("");
    assertNotRunning(log);
    if (log.state.waiting) throw new TurnlogError("conflict", "Calls are waiting: answer or cancel them first.");
    log.stage({ type: "PreConversation", trigger: "step", user, digest }, { turn: id, key: turnKey(id) });
    runner.launch();
    return { turn: id };
  });
}

export function regenerate(runner: Runner, { id, ...input }: RegenerateInput, user: User): Promise<Receipt> {
  const { log } = runner;
  const admission = admissionOf({ id, content: "" }, "turn");
  const turn = admission.id;
  return runner.admissions.run(async () => {
    const { repeat, digest } = await judgeRepeat(log, turn, ["regenerate", input]);
    if (repeat) return { turn };
    assertNotRunning(log);
    const target = findTarget(log, input.messageId);
    // An edit keeps what it does not replace.
    const edit =
      input.content === undefined
        ? undefined
        : await screen(runner, admission, { id: target.id, ...payloadOf({ ...target, ...input }) }, user);
    // A scheduled message may have started in the meantime.
    assertNotRunning(log);

    runner.logTurnEndWatch();
    const ending = admission.cancelled ? ({ reason: "cancelled" } as const) : edit?.ending;
    if (ending) {
      // Nothing is rewound. The turn ends as that of a message does that never left the queue.
      const queued = { type: "MessageQueued", messageId: turn, kind: "turn", content: "", user, digest } as const;
      log.stage(queued, { turn, key: turnKey(turn) });
      withdraw(runner, queued, ending);
      return { turn };
    }

    closeCalls(log, undefined, "the reply was discarded");
    log.stage({ type: "Rewound", toSeq: edit ? target.seq - 1 : target.seq }, { turn, key: turnKey(turn) });
    const edited = edit?.ending ? undefined : edit;
    if (edited)
      log.stage({ type: "UserMessage", ...edited.payload, messageId: target.id, steered: target.steered }, { turn });
    edited?.phase.end();
    log.stage({ type: "PreConversation", trigger: "regenerate", user, digest }, { turn });
    runner.launch(edited?.phase.stop);
    return { turn };
  }, admission);
}

function assertNotRunning({ state }: Log): void {
  if (statusOf(state, Date.now()) === "running") {
    throw new TurnlogError("conflict", "A turn is running: wait for its end, or cancel it.");
  }
}

/** The user's message that `messageId` is, or is a reply to. Without an id, the latest. */
function findTarget(log: Log, messageId: string | undefined): Message & { role: "user" } {
  void log.commit();
  let found = messageId === undefined;
  let seen = 0;
  for (const event of visibleEventsBefore(log.journal, log.state.seq)) {
    const message = messageOf(event);
    found ||= message?.id === messageId;
    if (found && message?.role === "user") return message;
    if (++seen > MAX_REWIND_EVENTS) break;
  }
  if (messageId === undefined) throw new TurnlogError("conflict", "There is no message to answer again.");
  throw new TurnlogError(
    "not_found",
    `messageId: no such message in the last ${MAX_REWIND_EVENTS} events of the history.`,
  );
}
