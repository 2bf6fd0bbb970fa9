// The commands that parents and children send one another. Any of them may come twice, late or not at all.

import { refusalOr, TurnlogError } from "../common/error.ts";
import { turnKey } from "../log/journal.ts";
import { descAt } from "../log/read.ts";
import { jobAtWork } from "../log/state.ts";
import { answer, endLostCalls } from "./answer.ts";
import type { Handlers } from "./commands.ts";
import type { Conversation } from "./conversation.ts";
import { withdrawal } from "./ending.ts";
import { erase } from "./erasure.ts";
import { dropped } from "./jobs.ts";
import { sentOf } from "./message.ts";
import { hear, newsOf, reach, TASK } from "./news.ts";
import { cancel, enqueue } from "./send.ts";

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
      const { task = "", user = caller.user, lineage } = await reach(child, parent, "brief", { toolCallId });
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
    return newsOf(child.log, lineage);
  },
  cancelChild(child, _, caller) {
    const { log } = child;
    log.append(dropped(log.state.jobs, "its parent has ended"));
    for (const message of log.state.queue.filter(({ job }) => job))
      log.append(withdrawal(message, { reason: "cancelled" }));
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
      hear(parent.log, news);
      parent.advance();
      return {};
    }),
};
