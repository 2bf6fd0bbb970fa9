import { TurnlogError } from "../common/error.ts";
import type { Json } from "../common/json.ts";
import { isStopping } from "../events/event.ts";
import type { Desc } from "../events/schema.ts";
import type { ErrorInfo, Usage } from "../events/values.ts";
import { Follower } from "./follower.ts";
import type { Log } from "./log.ts";
import { type PendingCall, pendingCallOf } from "./messages.ts";

/** What accepting a command gives. */
export interface Receipt {
  /** The turn that it started, joined or repeats. */
  turn: string;
  /** After an answer that was not the last: the calls that still wait. `turn` is then the turn that asked. */
  pendingCalls?: PendingCall[];
}

/** How a turn ended. */
export interface TurnResult<Output = Json> {
  turn: string;
  reason: Desc<"PostConversation">["reason"] | "failed";
  /** The text of the turn's last reply. */
  content: string;
  /** The validated reply, when the agent has `output` and the turn completed. */
  output?: Output;
  usage: Usage;
  /** What a `waiting` turn waits for. */
  pendingCalls: PendingCall[];
  /** What was passed to `stop` or `stopSync`. */
  detail?: string;
  error?: ErrorInfo;
}

/** Waits for a turn's stopping event, and tells the turn from its events. It is the same live and days later. */
export async function resultOf(log: Log, turn: string): Promise<TurnResult> {
  const follower = new Follower(log, { turn });
  const pendingCalls: PendingCall[] = [];
  let content = "";
  while (!follower.ended) {
    await follower.ready();
    for (const { event } of follower.take()) {
      const { desc } = event;
      if (desc.type === "AssistantMessage") content = desc.content;
      if (desc.type === "ToolCallPending") pendingCalls.push(pendingCallOf(desc));
      if (!isStopping(event)) continue;
      const told = { turn: event.turn ?? turn, content, pendingCalls, usage: event.desc.usage };
      if (event.desc.type === "Failed") return { ...told, reason: "failed", error: event.desc.error };
      const { type: _type, ...ending } = event.desc;
      return { ...told, ...ending };
    }
  }
  throw follower.failure ?? new TurnlogError("not_found", "turn: that id belongs to a notice, which has no turn.");
}
