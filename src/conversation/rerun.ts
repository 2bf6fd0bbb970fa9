// Turns that no queued message starts: going on, and answering again.
import { TurnlogError } from "../common/error.ts";
import { MAX_REWIND_CHARS } from "../common/limits.ts";
import type { RegenerateInput, StepInput } from "../events/inputs.ts";
import type { User } from "../events/values.ts";
import { payloadOf } from "../events/values.ts";
import { turnKey, visibleCommitsBefore } from "../log/history.ts";
import type { Log } from "../log/log.ts";
import { type Message, messageOf } from "../log/messages.ts";
import type { Receipt } from "../log/pages.ts";
import { statusOf } from "../log/state.ts";
import { assertUnused, judgeRepeat } from "./admissions.ts";
import { withdraw } from "./cancel.ts";
import type { Runner } from "./runner.ts";
import { screen } from "./screen.ts";
import { admissionOf } from "./send.ts";
import { closeCalls, type Ending } from "./turn/ending.ts";

export function step(runner: Runner, input: StepInput, user: User): Promise<Receipt> {
  const { log } = runner;
  const admission = admissionOf(input, "turn");
  const turn = admission.id;
  return runner.admissions.run(admission, "turn", async () => {
    const { repeat, digest } = await judgeRepeat(log, turn, ["step"]);
    if (repeat) return { turn };
    await runner.register("");
    assertUnused(log, turn);
    if (admission.cancelled) return endUnstarted(runner, turn, { user, digest }, { reason: "cancelled" });
    assertNotRunning(log);
    if (log.state.waiting) throw new TurnlogError("conflict", "Calls are waiting: answer or cancel them first.");
    log.stage({ type: "PreConversation", trigger: "step", user, digest }, { turn, key: turnKey(turn) });
    runner.launch();
    return { turn };
  });
}

export function regenerate(runner: Runner, { id, ...input }: RegenerateInput, user: User): Promise<Receipt> {
  const { log } = runner;
  const admission = admissionOf({ id }, "turn");
  const turn = admission.id;
  return runner.admissions.run(admission, "turn", async () => {
    const { repeat, digest } = await judgeRepeat(log, turn, ["regenerate", input]);
    if (repeat) return { turn };
    assertNotRunning(log);
    const target = findTarget(log, input.messageId);
    // An edit keeps what it does not replace.
    const edited = { id: target.id, ...payloadOf({ ...target, ...input }) };
    const edit = input.content === undefined ? undefined : await screen(runner, admission, edited, user);
    assertUnused(log, turn);
    if (edit?.ending) return endUnstarted(runner, turn, { user, digest }, edit.ending);
    if (admission.cancelled) return endUnstarted(runner, turn, { user, digest }, { reason: "cancelled" });
    // A scheduled message may have started in the meantime.
    assertNotRunning(log);

    closeCalls(log, undefined, "the reply was discarded");
    log.stage({ type: "Rewound", toSeq: edit ? target.seq - 1 : target.seq }, { turn, key: turnKey(turn) });
    if (edit) {
      log.stage({ type: "UserMessage", ...edit.payload, messageId: target.id, steered: target.steered }, { turn });
      edit.phase.end();
    }
    log.stage({ type: "PreConversation", trigger: "regenerate", user, digest }, { turn });
    runner.launch(edit?.phase.stop);
    return { turn };
  });
}

/** Ends a turn that never started, as that of a message ends which never left the queue. */
function endUnstarted(runner: Runner, turn: string, origin: { user: User; digest: string }, ending: Ending): Receipt {
  const queued = { type: "MessageQueued", messageId: turn, kind: "turn", content: "", ...origin } as const;
  runner.logTurnEndWatch();
  runner.log.stage(queued, { turn, key: turnKey(turn) });
  withdraw(runner, queued, ending);
  runner.advance();
  return { turn };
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
  let chars = 0;
  for (const commit of visibleCommitsBefore(log.journal, log.state.seq)) {
    for (const message of commit.events.map(messageOf)) {
      found ||= message?.id === messageId;
      if (found && message?.role === "user") return message;
    }
    chars += commit.chars;
    if (!found && chars > MAX_REWIND_CHARS) break;
  }
  if (messageId === undefined) throw new TurnlogError("conflict", "There is no message to answer again.");
  throw new TurnlogError("not_found", "messageId: no such message in the history, or it is too far back.");
}
