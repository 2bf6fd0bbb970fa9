// Sub-agents. A sub-agent runs in a conversation of its own, the child. For the parent it is a suspended call, which the
// outbox starts. The child reports its status through its own outbox.

import { TurnlogError } from "../../common/error.ts";
import { abandonedJobEvent } from "../../kernel/calls/jobs.ts";
import type { Feature } from "../../kernel/feature.ts";
import { agentNameOf, findJob, takesReport } from "../../kernel/log/state.ts";
import { passAnswersDown } from "./answers.ts";
import { callConversation, childrenOf, isChildId } from "./children.ts";
import { SUB_AGENT_COMMANDS } from "./commands.ts";
import { childrenAtWork, isChild, reduceSubAgents } from "./state.ts";
import { childStatusOf } from "./status.ts";

export const subAgents: Feature = {
  reduce: reduceSubAgents,

  guard({ host, log }, action) {
    if (action === "schedule" && isChild(log.state))
      throw new TurnlogError("misconfigured", "A sub-agent ends with its task, so it cannot schedule a message.");
    if (!isChildId(host.conversationId)) return;
    if (action === "write")
      throw new TurnlogError(
        "forbidden",
        "A sub-agent's conversation can only be read. Answer, cancel, fork or erase its parent.",
      );
    if (action === "loadAgent" && agentNameOf(log.state) === undefined)
      throw new TurnlogError("not_found", "There is no such sub-agent.");
  },

  close({ log }, reason) {
    // During a pause no model may be asked, and a child would go on asking its own.
    if (reason === "pause") return childrenAtWork(log.state).map((job) => abandonedJobEvent(job, "cancelled"));
    if (reason !== "erasure") return [];
    return childrenOf(log).map((named) => ({
      type: "DeliveryOwed",
      id: `erase:${named.toolCallId}`,
      errand: { kind: "child", op: "erase", ...named },
    }));
  },

  commands: SUB_AGENT_COMMANDS,
  aroundCommands: {
    state: async ({ log }, query, _, next) => ({ ...(await next(query)), parent: log.state.lineage?.parent }),
  },
  aroundAnswer: passAnswersDown,

  effects: {
    child: {
      survivesErasure: ({ op }) => op === "erase",
      async attempt(runtime, { op, child, toolCallId }) {
        const input = { parent: runtime.host.conversationId, toolCallId };
        const { refusal: error } = await callConversation(runtime, child, `${op}Child`, input);
        const isRefused = (): boolean => error !== undefined && takesReport(runtime.log.state, toolCallId);
        const parent = findJob(runtime.log.state, toolCallId)?.parent;
        return { events: () => (isRefused() ? [{ type: "ToolCallReported", toolCallId, parent, error }] : []) };
      },
    },
    news: {
      inOrder: true,
      async attempt(runtime) {
        const { lineage } = runtime.log.state;
        if (lineage) await callConversation(runtime, lineage.parent, "news", await childStatusOf(runtime.log, lineage));
        return undefined;
      },
    },
  },
};
