// The commands that parents and children send one another. Any of them may come twice, late or not at all.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { droppedJobEvents } from "../../kernel/calls/jobs.ts";
import { answer, endLostCalls } from "../../kernel/commands/answer.ts";
import type { Handlers } from "../../kernel/commands/command.ts";
import { cancel, enqueue } from "../../kernel/commands/send.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { withdrawalEvents } from "../../kernel/ending.ts";
import { erase } from "../../kernel/erasure.ts";
import { sentOf } from "../../kernel/inbox/message.ts";
import { turnKey } from "../../kernel/log/journal.ts";
import { descAt } from "../../kernel/log/read.ts";
import { jobAtWork } from "../../kernel/log/state.ts";
import { applyChildStatus, callConversation, childStatusOf, TASK } from "./status.ts";

type FamilyVerb = `${"start" | "answer" | "cancel" | "erase"}Child` | "brief" | "news";

export const FROM_FAMILY: Handlers<Conversation, FamilyVerb> = {
  /** It asks the parent for its task, so a start that comes after a cancel or an erasure finds none. */
  startChild(child, { parent, toolCallId }, caller) {
    const { log, inbox } = child;
    return inbox.admit({ id: TASK, kind: "turn", user: caller.user, held: {} }, async (life) => {
      if (log.find(turnKey(TASK))) {
        // The parent asks again when the time-out would have run out, had an approval not stopped it.
        await endLostCalls(child);
        return {};
      }
      const { task = "", user = caller.user, lineage } = await callConversation(child, parent, "brief", { toolCallId });
      if (!lineage || life.ended) return {};
      if (!log.state.lineage) log.append([{ type: "ChildStarted", ...lineage }]);
      const refused = await refusalOr(() => enqueue(child, sentOf({ id: TASK, content: task }, "turn", user), life));
      log.life.check();
      return refused instanceof TurnlogError ? { refusal: `The agent refused its task. ${refused.message}` } : {};
    });
  },
  async answerChild(child, input, caller) {
    const { lineage } = child.log.state;
    if (!lineage) throw new TurnlogError("conflict", "This call was closed before it could run.");
    await answer(child, input, caller, true);
    return childStatusOf(child.log, lineage);
  },
  cancelChild(child, _, caller) {
    const { log } = child;
    log.append(droppedJobEvents(log.state.jobs, "its parent has ended"));
    for (const message of log.state.queue.filter(({ job }) => job))
      log.append(withdrawalEvents(message, { reason: "cancelled" }));
    cancel(child, {}, caller);
    return {};
  },
  async eraseChild(child, { parent }) {
    // A fork names the children of its source.
    if ((child.log.state.lineage?.parent ?? parent) === parent) await erase(child, "parent");
    return {};
  },

  brief({ log, host }, { toolCallId }) {
    const { lineage: above } = log.state;
    const job = jobAtWork(log.state, toolCallId);
    const given = descAt(log, job?.seq, "ToolCallSuspended")?.brief;
    if (!given) return {};
    const { task, ...brief } = given;
    const parent = host.conversationId;
    const lineage = { ...brief, parent, toolCallId, root: above?.root ?? parent, depth: (above?.depth ?? 0) + 1 };
    return { task, user: job?.user, lineage };
  },
  news: (parent, news, { user }) =>
    parent.inbox.admit({ kind: "command", user, held: {} }, async () => {
      applyChildStatus(parent.log, news);
      parent.advance();
      return {};
    }),
};
