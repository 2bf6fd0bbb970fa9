// Polls a job whose work cannot report by itself, such as an MCP server's task. The object sleeps between polls.

import { describeCause } from "../../common/error.ts";
import { type Json, toJsonText } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { turnOfJob } from "../../kernel/calls/jobs.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import type { Context } from "../../kernel/definition/context.ts";
import type { EventDesc } from "../../kernel/events/schema.ts";
import type { Feature } from "../../kernel/feature.ts";
import { findOpenCall } from "../../kernel/log/calls.ts";
import { descAt } from "../../kernel/log/read.ts";
import { findCall, type Job, jobAtWork } from "../../kernel/log/state.ts";
import { phaseFor } from "../../kernel/outbox/effect-handler.ts";

/** `"ready"` ends the job, so that the handler that waits for it goes on. */
export type Polled = "ready" | { delayMs: number; progress?: Json };

declare module "../../kernel/definition/tool.ts" {
  interface Tool {
    /** Internal. Checks the work that the handler waits for in `waitForPoll`. */
    readonly poll?: (state: Json, context: Context) => Promise<Polled>;
  }
}

declare module "../../kernel/log/state.ts" {
  interface CallState {
    /** When the call's job is polled next. */
    pollAt?: number;
  }
}

/** The delay after a poll that threw. */
const RETRY_MS = 30_000;

const underWay = new WeakSet<Job>();

export const polling: Feature = {
  reduce(state, { desc }) {
    if ((desc.type !== "ToolCallSuspended" && desc.type !== "JobPolled") || desc.pollAt === undefined) return;
    const call = findCall(state, desc.toolCallId);
    const outer = findCall(state, call?.parent ?? "");
    if (call) call.pollAt = desc.pollAt;
    if (outer) outer.isRepeatable = true;
  },

  due(list, conversation) {
    const { state } = conversation.log;
    for (const { toolCall, pollAt } of state.nested ?? []) {
      const job = pollAt !== undefined && jobAtWork(state, toolCall.id);
      if (job) list.push({ at: pollAt, start: () => start(conversation, job), leadsToTurn: true });
    }
    return list;
  },
};

function start(conversation: Conversation, job: Job): void {
  if (underWay.has(job)) return;
  underWay.add(job);
  void conversation.detach("poll", async () => {
    const { log } = conversation;
    const { parent, toolCall } = job;
    const toolCallId = toolCall.id;
    const polled = await poll(conversation, job);
    underWay.delete(job);
    if (!jobAtWork(log.state, toolCallId)) return;
    const events: EventDesc[] = [];
    if (polled === "ready") events.push({ type: "ToolCallReported", toolCallId, parent, result: null });
    else {
      const { delayMs, progress: data } = polled;
      const isNew = data && toJsonText(data) !== toJsonText(findOpenCall(log.state.open, toolCallId)?.progress);
      if (isNew) events.push({ type: "ToolProgress", toolCallId, parent, data });
      events.push({ type: "JobPolled", toolCallId, pollAt: Date.now() + delayMs });
    }
    log.append(events, turnOfJob(log.state, job));
    conversation.advance();
  });
}

async function poll(conversation: Conversation, job: Job): Promise<Polled> {
  const { log } = conversation;
  const life = new Lifetime(log.life);
  try {
    const phase = await phaseFor(conversation, job, life);
    const name = findCall(log.state, job.parent ?? "")?.toolCall.name ?? "";
    const check = (await conversation.agent.tools(phase)).get(name)?.poll;
    const state = descAt(log, job.seq, "ToolCallSuspended")?.pollState ?? null;
    if (!check) throw new Error(`The agent no longer has the tool "${name}".`);
    return await phase.run(`The poll of "${name}"`, (context) => check(state, context));
  } catch (error) {
    log.life.check();
    conversation.report("poll_failed", { toolCallId: job.toolCall.id, cause: describeCause(error) });
    return { delayMs: RETRY_MS };
  } finally {
    life.end();
  }
}
