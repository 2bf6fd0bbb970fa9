// An example of a job: work that runs outside the conversation and reports back to it. A real job might be a Workflow
// or another service.
import { DurableObject } from "cloudflare:workers";
import { type Tool, TurnlogError, tool } from "turnlog";
import { type ConversationBinding, conversation } from "turnlog/worker";
import * as z from "zod";

const MAX_SECONDS = 3_600;
/** How many times a timer reports progress. Each report adds a row to the log. */
const REPORTS = 10;
const MIN_TICK_MS = 1_000;
/** The call times out if the timer has not reported its result by then. */
const TIMEOUT_MS = 2 * MAX_SECONDS * 1_000;

interface Job {
  owner: string;
  conversationId: string;
  toolCallId: string;
  seconds: number;
}

export function timerTool(timers: DurableObjectNamespace<Timer>): Tool {
  const timerOf = ({ owner, conversationId, toolCallId }: Omit<Job, "seconds">): DurableObjectStub<Timer> =>
    timers.getByName(JSON.stringify([owner, conversationId, toolCallId]));
  return tool({
    name: "start_timer",
    description: "Start a timer that shows its progress. The chat goes on, and you are told when it ends.",
    schema: z.object({ seconds: z.number().min(1).max(MAX_SECONDS) }),
    background: true,
    idempotent: true,
    timeout: TIMEOUT_MS,
    async handler({ seconds }, context) {
      const { owner, conversationId, toolCallId } = context;
      await timerOf(context).start({ owner, conversationId, toolCallId, seconds });
      return context.suspend();
    },
    onCancel: (_, context) => timerOf(context).stop(),
  });
}

/** One timer. Its alarm survives a restart, and is retried if a report fails. */
export class Timer extends DurableObject<{ CONVERSATION: ConversationBinding }> {
  /** Starts the timer. If the handler runs again after a restart, the second start keeps the original end time. */
  async start(job: Job): Promise<void> {
    if (this.ctx.storage.kv.get("job")) return;
    this.ctx.storage.kv.put("job", { ...job, endsAt: Date.now() + job.seconds * 1_000 });
    await this.ctx.storage.setAlarm(Date.now() + MIN_TICK_MS);
  }

  stop(): Promise<void> {
    return this.ctx.storage.deleteAll();
  }

  override async alarm(): Promise<void> {
    const job = this.ctx.storage.kv.get<Job & { endsAt: number }>("job");
    if (!job) return this.stop();
    const { owner, conversationId: id, toolCallId, seconds, endsAt } = job;
    const leftMs = endsAt - Date.now();
    const report =
      leftMs > 0
        ? { progress: { progress: Math.round(seconds - leftMs / 1_000), total: seconds } }
        : { result: `The timer of ${seconds} s has ended.` };
    try {
      await conversation(this.env.CONVERSATION, { owner, id }).report(toolCallId, report);
    } catch (error) {
      const isUnwanted = error instanceof TurnlogError && ["conflict", "not_found", "gone"].includes(error.code);
      if (isUnwanted) return this.stop();
      throw error;
    }
    if (leftMs <= 0) return this.stop();
    const tickMs = Math.max(MIN_TICK_MS, (seconds * 1_000) / REPORTS);
    await this.ctx.storage.setAlarm(Math.min(endsAt, Date.now() + tickMs));
  }
}
