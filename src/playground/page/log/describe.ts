import type { EventDesc } from "turnlog/client";
import { formatBrief, formatCount } from "../format.ts";

type Tone = "user" | "model" | "tool" | "waiting" | "failed" | "plain";

/** An event's colour, and the short summary that is shown beside its type. */
export function describe(desc: EventDesc): [tone: Tone, text: string] {
  switch (desc.type) {
    case "UserMessage":
      return desc.job ? ["tool", `outcome of ${desc.job.name}`] : ["user", formatBrief(desc.content)];
    case "MessageQueued":
      return ["plain", desc.kind];
    case "ModelLoaded":
      return ["plain", desc.name];
    case "PreConversation":
      return ["plain", desc.trigger];
    case "PostConversation":
      return ["plain", desc.reason];
    case "TokenCounted":
      return ["plain", `${formatCount(desc.tokenCount)} tokens`];
    case "ContextPruned":
      return ["waiting", `${formatCount(desc.originTokenCount)} → ${formatCount(desc.prunedTokenCount)} tokens`];
    case "SummaryAttempted":
      return [desc.failed ? "failed" : "model", `of events ${desc.range.join(" to ")}`];
    case "ToolsUnavailable":
      return ["failed", formatBrief(desc.message)];
    case "Forked":
      return ["plain", `from ${desc.from}`];
    case "AssistantMessage":
      return ["model", formatBrief(desc.content || desc.toolCalls.map(({ name }) => name).join(", "))];
    case "PreToolCall":
      return ["tool", desc.toolCall.name];
    case "PostToolCall": {
      // The model does not read a nested call's result, so that result has no rendered text.
      const text = desc.parent ? `${desc.toolCall.name}: ${formatBrief(desc.error ?? desc.result)}` : desc.rendered;
      return [desc.error === undefined ? "tool" : "failed", formatBrief(text)];
    }
    case "ToolCallSuspended":
      return ["waiting", desc.child ? "sub-agent" : desc.background ? "in the background" : "job"];
    case "ToolProgress":
      return ["tool", formatBrief(desc.data)];
    case "ToolCallReported":
      return [desc.code ? "failed" : "tool", desc.code ?? ""];
    case "ToolCallFinished":
      return [desc.error === undefined ? "tool" : "failed", formatBrief(desc.error ?? desc.result)];
    case "UsageCounted":
      return ["plain", desc.usage ? `${formatCount(desc.usage.inputTokens + desc.usage.outputTokens)} tokens` : ""];
    case "TitleSet":
      return ["plain", desc.title];
    case "ToolCallPending":
      return ["waiting", formatBrief(desc.message ?? desc.toolCall.name)];
    case "ToolCallAnswered": {
      const reply = desc.error === undefined ? "answered" : "declined";
      const verdict = desc.approved === undefined ? reply : desc.approved ? "approved" : "denied";
      return ["waiting", desc.by ? `${verdict} by ${desc.by}` : verdict];
    }
    case "StoreChanged":
      return ["user", desc.name];
    case "Redacted":
      return ["waiting", `by ${desc.by}`];
    case "Rewound":
      return ["waiting", `to ${desc.toSeq}`];
    case "StepRetried":
      return ["failed", desc.cause];
    case "Failed":
      return ["failed", desc.error.message];
    case "Cancelled":
      return ["failed", ""];
    default:
      return ["plain", ""];
  }
}
