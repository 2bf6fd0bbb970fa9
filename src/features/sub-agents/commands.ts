// The commands that parents and children send each other. Any of them may arrive twice, late or not at all.

import { refusalOr, TurnlogError } from "../../common/error.ts";
import { closeBackgroundWork } from "../../kernel/closing.ts";
import { admitAnswer, admitAnswers, applyAnswers } from "../../kernel/commands/answer.ts";
import { cancel } from "../../kernel/commands/cancel.ts";
import type { CommandDefinitions } from "../../kernel/commands/definition.ts";
import { enqueue } from "../../kernel/commands/send.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { erase } from "../../kernel/erasure.ts";
import type { AnswerInput, AnswersInput } from "../../kernel/events/inputs.ts";
import type { Lineage } from "../../kernel/events/schema.ts";
import type { User } from "../../kernel/events/values.ts";
import { newMessage } from "../../kernel/inbox/message.ts";
import { turnKey } from "../../kernel/log/journal.ts";
import { descAt } from "../../kernel/log/read.ts";
import { jobAtWork } from "../../kernel/log/state.ts";
import { applyParentsAnswer, endLostCalls } from "./answers.ts";
import { callConversation, childrenOf } from "./children.ts";
import { applyChildStatus, type ChildStatus, childStatusOf, TASK } from "./status.ts";

type FromParent = Pick<Lineage, "parent" | "toolCallId">;

interface SubAgentCommands {
  children: [Record<string, never>, { children: string[] }];
  // From a parent to its child.
  startChild: [FromParent, { refusal?: string }];
  answerChild: [AnswerInput & { toolCallId: string }, ChildStatus];
  answerChildAll: [AnswersInput & { isTrial: boolean }, ChildStatus];
  cancelChild: [FromParent, { refusal?: undefined }];
  eraseChild: [FromParent, { refusal?: undefined }];
  // From a child to its parent: `brief` asks for the child's task, and `news` gives its status.
  brief: [{ toolCallId: string }, { task?: string; user?: User; lineage?: Lineage }];
  news: [ChildStatus, Record<string, never>];
}

declare module "../../kernel/commands/command.ts" {
  interface Commands extends SubAgentCommands {}
}

export const SUB_AGENT_COMMANDS: CommandDefinitions<keyof SubAgentCommands> = {
  children: { access: "read", run: ({ log }) => ({ children: childrenOf(log).map(({ child }) => child) }) },

  startChild: {
    access: "internal",
    // The child asks the parent for its task, so a start that arrives after a cancel or an erasure finds none.
    run(child, { parent, toolCallId }, caller) {
      const { log, inbox } = child;
      return inbox.admit({ id: TASK, kind: "turn", user: caller.user, held: {} }, async (life) => {
        if (log.find(turnKey(TASK))) {
          // The parent asks again when the timeout would have run out, had an approval not stopped it.
          await endLostCalls(child);
          return {};
        }
        const {
          task = "",
          user = caller.user,
          lineage,
        } = await callConversation(child, parent, "brief", { toolCallId });
        if (!lineage || life.ended) return {};
        if (!log.state.lineage) log.append([{ type: "ChildStarted", ...lineage }]);
        const refused = await refusalOr(() =>
          enqueue(child, newMessage(child, { id: TASK, content: task }, "turn", user), life),
        );
        log.life.check();
        return refused instanceof TurnlogError ? { refusal: `The agent refused its task. ${refused.message}` } : {};
      });
    },
  },
  answerChild: {
    access: "internal",
    run: (child, input, caller) => statusAfter(child, () => admitAnswer(child, input, caller, applyParentsAnswer)),
  },
  answerChildAll: {
    access: "internal",
    run: (child, { isTrial, ...input }, caller) =>
      statusAfter(child, () =>
        admitAnswers(child, input, caller, (incoming) => applyAnswers({ ...incoming, isTrial })),
      ),
  },
  cancelChild: {
    access: "internal",
    endsTurn: true,
    run(child, _, caller) {
      const { log } = child;
      log.append(
        closeBackgroundWork(log.state, { why: "its parent has ended", withdraws: ({ job }) => job !== undefined }),
      );
      cancel(child, {}, caller);
      return {};
    },
  },
  eraseChild: {
    access: "internal",
    endsTurn: true,
    closesLog: true,
    async run(child, { parent }) {
      // A fork's log names the children of its source, which are not its own.
      if ((child.log.state.lineage?.parent ?? parent) === parent) await erase(child, "parent");
      return {};
    },
  },

  brief: {
    access: "internal",
    run({ log, host }, { toolCallId }) {
      const { lineage: above } = log.state;
      const job = jobAtWork(log.state, toolCallId);
      const given = descAt(log, job?.seq, "ToolCallSuspended")?.brief;
      if (!given) return {};
      const { task, ...brief } = given;
      const parent = host.conversationId;
      const lineage = { ...brief, parent, toolCallId, root: above?.root ?? parent, depth: (above?.depth ?? 0) + 1 };
      return { task, user: job?.user, lineage };
    },
  },
  news: {
    access: "internal",
    run: (parent, status, { user }) =>
      parent.inbox.admit({ kind: "command", user, held: {} }, async () => {
        applyChildStatus(parent.log, status);
        return {};
      }),
  },
};

async function statusAfter(child: Conversation, answer: () => Promise<unknown>): Promise<ChildStatus> {
  const { lineage } = child.log.state;
  if (!lineage) throw new TurnlogError("conflict", "This call was closed before it could run.");
  await answer();
  child.advance();
  return childStatusOf(child.log, lineage);
}
