import type { AgentEvent, Desc, EventDesc } from "./schema.ts";

/** For each type of event: "all" if the whole event is private, or else its private fields. A new type has to be listed. */
const PRIVATE: { [Type in EventDesc["type"]]: "all" | (keyof Desc<Type>)[] } = {
  ModelLoaded: [],
  SystemPromptSet: "all",
  ToolAdded: "all",
  ToolRemoved: "all",
  McpToolsListed: "all",
  McpListChecked: "all",
  ToolsUnavailable: [],
  ToolsListed: "all",
  MessageQueued: ["user", "digest", "stop", "scheduledBy", "byAdmin", "body", "dueAt", "aboutSeq"],
  MessageUnqueued: [],
  UserMessage: [],
  Diagnostics: "all",
  Cancelled: [],
  PreConversation: ["user", "digest", "byJob", "body"],
  PostConversation: [],
  Failed: ["cause"],
  TokenCounted: ["fixedTokens", "maxOutputTokens"],
  Pruned: [],
  ContextPruned: ["summary", "unsummarized", "kept"],
  PruningPlanned: "all",
  SummaryAttempted: [],
  RequestUnanswered: "all",
  OmissionsChanged: "all",
  AssistantMessageDelta: [],
  ReasoningDelta: [],
  ToolCallDelta: [],
  StepRetried: ["detail"],
  AssistantMessage: ["providerState", "parts", "unknownCalls", "withheld", "edited", "revised"],
  ToolCallRequested: "all",
  StepRecorded: "all",
  HandlerReleased: "all",
  HandlerResumed: "all",
  PreToolCall: ["onCancel", "skipped"],
  ToolCallSuspended: ["brief", "attachments", "sources", "pollState", "pollAt"],
  JobPolled: "all",
  // What the result holds, clients see once `onToolCall` has.
  ToolCallReported: ["result", "error", "attachments", "sources", "digest"],
  ToolCallFinished: [],
  MessageRescheduled: [],
  Appended: [],
  Paused: [],
  Resumed: [],
  TitleSet: [],
  Forked: ["digest"],
  UsageCounted: ["requestId"],
  TurnSlept: "all",
  ChildStarted: "all",
  ChildHeard: "all",
  RequestOpened: "all",
  RequestClosed: "all",
  AgentConfigured: "all",
  Erased: "all",
  DeliveryOwed: "all",
  ToolProgress: [],
  PostToolCall: ["cause", "uncut", "previewed", "hasRender", "kept", "revised"],
  ToolCallPending: ["signIn"],
  ToolCallAnswered: ["digest"],
  StoreChanged: ["by", "previousSeq", "alone", "writes"],
  Rewound: ["dropsFacts"],
  Redacted: [],
  StopRequested: "all",
  HookRan: "all",
  FactsSet: "all",
  FileExpires: "all",
  FileStored: "all",
  FileConverted: "all",
  FilesPrepared: "all",
  DeliveryAttempted: "all",
  DeliverySettled: "all",
  Watched: "all",
  TurnEndWatched: "all",
  TurnEndAttempted: "all",
  TurnEndSettled: "all",
};

/** The event as an admin may see it. The effects that outlive an erasure hold erased data, so nobody may read them. */
export function privateView<E extends AgentEvent>(event: E): E {
  const { desc } = event;
  if (desc.type === "Erased") {
    const { stores: _stores, ...rest } = desc;
    return { ...event, desc: rest };
  }
  if (desc.type !== "DeliveryOwed" || !desc.outlives) return event;
  return { ...event, desc: { type: desc.type, id: desc.id, errand: { kind: "index" }, outlives: true } };
}

/** The event as anyone but an admin may see it, or nothing if it is private. */
export function publicView<E extends AgentEvent>(event: E): E | undefined {
  // Nothing is known of what a later release's event holds.
  const fields = PRIVATE[event.desc.type] ?? "all";
  if (fields === "all" || (event.desc.type === "StoreChanged" && !event.desc.public)) return undefined;
  if (fields.length === 0) return event;
  const desc: EventDesc = { ...event.desc };
  for (const field of fields) Reflect.deleteProperty(desc, field);
  if (desc.type === "MessageQueued" && desc.kind === "diagnostics") desc.content = "";
  return { ...event, desc };
}
