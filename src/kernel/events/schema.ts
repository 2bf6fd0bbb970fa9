// Every type of event, the features' too. Together they are the stored format, so a name here never changes.

import * as z from "zod";
import { effectSchema, REQUEST_KINDS } from "./effects.ts";
import {
  ErrorInfo,
  FinishReason,
  JsonValue,
  Payload,
  ProviderCall,
  ProviderState,
  Source,
  StoredPart,
  ToolCall,
  ToolSpec,
  Usage,
  User,
} from "./values.ts";

/** The ways in which a tool call can fail. */
export const CALL_CODES = [
  "failed",
  "invalid_call",
  "timeout",
  "denied",
  "outcome_unknown",
  "not_run",
  "cancelled",
] as const;

function desc<Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) {
  return z.object({ type: z.literal(type), ...shape });
}

function buildSchemas() {
  const Stop = z.object({ detail: z.string().optional() });

  const outcome = {
    result: JsonValue.optional(),
    error: z.string().optional(),
    code: z.enum(CALL_CODES).optional(),
    attachments: Payload.shape.attachments,
    sources: z.array(Source).optional(),
  };

  /** On the result of a tool that has `keepResult`. */
  const KeptMark = z.object({ readOnly: z.boolean().optional(), key: z.string().optional() });

  /** On the events of a nested call: the id of the call that it is inside of. */
  const parent = z.string().optional();

  /** On the message that tells the model how a background call ended: the call, and where it was suspended. */
  const JobMark = z.object({ toolCallId: z.string(), name: z.string(), seq: z.number(), kept: KeptMark.optional() });

  const Lineage = z.object({
    parent: z.string(),
    root: z.string(),
    toolCallId: z.string(),
    agent: z.string(),
    depth: z.number(),
    output: z.record(z.string(), z.unknown()).optional(),
    /** Whether an ancestor has to allow each request to a model. */
    asks: z.boolean(),
    /** Whether the root has to be told what each request cost. */
    tells: z.boolean(),
    /** The ancestors that have a spend cap, and so have a reservation to release after each request. */
    caps: z.array(z.string()).optional(),
  });

  /** A part of a request that a model has to go without. */
  const Omission = z.object({
    /** The message's id. For `reasoning`, that of the last reply that loses it. A `field` has an empty one. */
    id: z.string(),
    part: z.enum(["text", "file", "reasoning", "field"]),
    /** A file's place among the attachments of its message. */
    index: z.number().optional(),
    /** A file's or a field's name. */
    name: z.string().optional(),
    /** The code of the provider's error. */
    cause: z.string(),
  });

  /** An omission that a request failed with and passed without. The numbers count turns. */
  const Cause = Omission.extend({ sinceTurn: z.number(), retryTurn: z.number() });

  const Pruned = desc("Pruned", {
    id: z.string(),
    keptChars: z.number().optional(),
    /** The message is a kept result that repeats the earlier one with this `seq`. */
    sameAs: z.number().optional(),
    /** The message is a kept result that a later one replaces. */
    outdated: z.boolean().optional(),
    rejected: z.boolean().optional(),
    part: Omission.shape.part.optional(),
    index: z.number().optional(),
    name: z.string().optional(),
    cause: z.string().optional(),
    /** Why the model cannot read all of a file, for a person. Such an item only reports what `FilesPrepared` did. */
    reason: z.string().optional(),
  });

  /** A stored file that was made from another, for a model to read. */
  const Conversion = z.object({ fileId: z.string(), mediaType: z.string(), size: z.number() });

  /** What the model gets in place of one attachment: the file `sent`, or else a line with the `reason`. */
  const FileView = z.object({
    index: z.number(),
    /** The attachment's file. After a redaction has replaced that file, the view no longer applies. */
    fileId: z.string(),
    sent: Conversion.optional(),
    cause: z.enum(["file_unreadable", "file_too_long"]).optional(),
    reason: z.string().optional(),
  });

  /** The first and the last `seq` of a run of messages. */
  const SeqRange = z.tuple([z.number(), z.number()]);

  const ContextPruned = desc("ContextPruned", {
    originTokenCount: z.number(),
    prunedTokenCount: z.number(),
    beforeSeq: z.number().optional(),
    summary: z.string().optional(),
    /** The messages that have left the window and that `summary` does not cover yet. */
    unsummarized: z.array(SeqRange).optional(),
    /** The kept results before `beforeSeq` that stay. Of one that is `removed`, only a notice stays. */
    kept: z.array(z.object({ seq: z.number(), removed: z.boolean().optional() })).optional(),
    usage: Usage.optional(),
  });

  const FactsSet = desc("FactsSet", { content: z.string(), apart: z.boolean().optional() });

  /** How often `onTurnEnd` is tried, or null if the agent has no such hook. */
  const TurnEndRetry = z.object({ maxAttempts: z.number(), delayMs: z.number() }).nullable();

  /** What the features' reducers have to know of the agent. */
  const FeatureConfig = z.object({
    /** The agent has a hook that is told what each request cost. */
    usage: z.boolean().optional(),
    /** The agent has a spend cap. */
    release: z.literal(true).optional(),
    /** The agent writes its own titles. */
    title: z.boolean().optional(),
    /** How long an idle conversation is kept. */
    idleMs: z.number().optional(),
  });

  const EventDesc = z.discriminatedUnion("type", [
    desc("ModelLoaded", { name: z.string() }),
    desc("SystemPromptSet", { prompt: z.string().nullable() }),
    desc("ToolAdded", { tool: ToolSpec }),
    desc("ToolRemoved", { name: z.string() }),
    /** The tools that an MCP server has listed. `toolId` is the server's own name for a tool. */
    desc("McpToolsListed", {
      listId: z.string(),
      tools: z.array(
        z.object({
          spec: ToolSpec,
          toolId: z.string(),
          readOnly: z.boolean().optional(),
          idempotent: z.boolean().optional(),
        }),
      ),
    }),
    /** Until when the server need not be asked for that list again, and how the latest attempt failed, if it did. */
    desc("McpListChecked", {
      listId: z.string(),
      freshUntil: z.number(),
      failure: z.enum(["signIn", "once", "down"]).optional(),
    }),
    /** The turn goes on without the tools of an MCP server. */
    desc("ToolsUnavailable", { server: z.string(), message: z.string() }),
    /** The names of the deferred tools, as they follow the instructions, and the user who was given those tools. */
    desc("ToolsListed", { content: z.string(), userId: z.string().optional() }),

    desc("MessageQueued", {
      messageId: z.string(),
      kind: z.enum(["turn", "steer", "diagnostics"]),
      ...Payload.shape,
      at: z.number().optional(),
      user: User.optional(),
      digest: z.string().optional(),
      stop: Stop.optional(),
      byAdmin: z.boolean().optional(),
      scheduledBy: z.string().optional(),
      /** The call whose handler scheduled the message. */
      toolCallId: z.string().optional(),
      body: Payload.shape.meta,
      cron: z.string().optional(),
      timeZone: z.string().optional(),
      series: z.string().optional(),
      job: JobMark.optional(),
      /** When a run of a recurring message, or a background call's outcome, fell due. */
      dueAt: z.number().optional(),
      /** Set on a notice. It has the same meaning as on `Diagnostics`. */
      aboutSeq: z.number().optional(),
    }),
    desc("MessageRescheduled", { messageId: z.string(), at: z.number(), skipped: z.boolean().optional() }),
    desc("MessageUnqueued", {
      messageId: z.string(),
      withdrawn: z.boolean().optional(),
      undone: z.boolean().optional(),
    }),
    desc("UserMessage", {
      ...Payload.shape,
      messageId: z.string().optional(),
      steered: z.boolean().optional(),
      author: z.string().optional(),
      job: JobMark.optional(),
      appended: z.boolean().optional(),
    }),
    desc("Appended", { by: z.string() }),
    desc("Paused", { by: z.string() }),
    desc("Resumed", { by: z.string() }),
    desc("TitleSet", { title: z.string() }),
    desc("Forked", { fork: z.string(), from: z.string(), by: z.string(), digest: z.string() }),
    desc("Diagnostics", {
      content: z.string(),
      repair: z.boolean().optional(),
      loop: z.boolean().optional(),
      /** The notice states the time for the scheduled message that follows it. */
      scheduled: z.boolean().optional(),
      /** The `seq` at which the schedule or job that the notice is about began. A rewind to before that drops the notice. */
      aboutSeq: z.number().optional(),
    }),
    FactsSet,
    desc("Cancelled", {}),

    desc("PreConversation", {
      trigger: z.enum(["message", "step", "answers", "regenerate"]),
      continues: z.string().optional(),
      series: z.string().optional(),
      byJob: z.boolean().optional(),
      body: Payload.shape.meta,
      user: User.optional(),
      digest: z.string().optional(),
    }),
    desc("PostConversation", {
      reason: z.enum(["completed", "stopped", "cancelled", "maxStep", "waiting"]),
      detail: z.string().optional(),
      output: JsonValue.optional(),
      usage: Usage,
    }),
    desc("Failed", {
      error: ErrorInfo,
      usage: Usage,
      cause: z.string().optional(),
      /** The files of the turn's own message that the provider refused, if that is why it failed. */
      without: z.array(Pruned).optional(),
    }),

    desc("TokenCounted", {
      tokenCount: z.number(),
      budget: z.number().optional(),
      fixedTokens: z.number().optional(),
      maxOutputTokens: z.number().optional(),
    }),
    Pruned,
    desc("UsageCounted", { usage: Usage.optional(), requestId: z.string().optional(), child: z.string().optional() }),
    ContextPruned,
    /** Keeps a summary that has been paid for, in case the request that it was made for fails. */
    desc("PruningPlanned", { steps: z.array(z.discriminatedUnion("type", [Pruned, ContextPruned])) }),
    /** `summarize` was given the messages of `range`, and has returned or failed. */
    desc("SummaryAttempted", { range: SeqRange, failed: z.boolean().optional() }),
    /** How a request that got no reply differed from the window. It is logged only if the request did differ. */
    desc("RequestUnanswered", {
      model: z.string(),
      changes: z.array(z.discriminatedUnion("type", [Pruned, ContextPruned, FactsSet])),
      edited: z.string().optional(),
    }),
    desc("OmissionsChanged", {
      model: z.string(),
      causes: z.array(Cause).optional(),
      /** The whole list or, as a number, how many of its first items stay. */
      suspects: z.union([z.array(Omission), z.number()]).optional(),
      failing: z.number().optional(),
    }),

    desc("AssistantMessageDelta", { content: z.string() }),
    desc("ReasoningDelta", { content: z.string() }),
    desc("ToolCallDelta", { content: z.string(), toolCallId: z.string(), name: z.string() }),
    desc("StepRetried", {
      attempt: z.number(),
      cause: z.string(),
      usage: Usage.optional(),
      retryAt: z.number().optional(),
      searching: z.boolean().optional(),
      detail: z.string().optional(),
    }),
    desc("AssistantMessage", {
      content: z.string(),
      toolCalls: z.array(ToolCall),
      reasoning: z.string().optional(),
      finishReason: FinishReason,
      usage: Usage.optional(),
      sources: z.array(Source).optional(),
      providerCalls: z.array(ProviderCall).optional(),
      providerState: ProviderState.optional(),
      parts: z.array(StoredPart).optional(),
      author: z.string().optional(),
      appended: z.boolean().optional(),
      /** What was left out of the request for this reply, because the provider had refused it. */
      without: z.array(Pruned).optional(),
      /** The digest of a hook's edit of the request. */
      edited: z.string().optional(),
      /** The calls of tools that the request did not offer, each with the nearest names among the offered tools. */
      unknownCalls: z.array(z.object({ toolCallId: z.string(), nearest: z.array(z.string()) })).optional(),
      /** The tools that a hook took out of the request, which the reply's calls may not call by name either. */
      withheld: z.array(z.string()).optional(),
      /** A hook changed what the model said. */
      revised: z.boolean().optional(),
    }),

    /** A handler has asked for a nested call or put a question. It opens that call, as a reply opens the model's. */
    desc("ToolCallRequested", {
      toolCall: ToolCall,
      parent: z.string(),
      readOnly: z.boolean().optional(),
      /** The call is a question, a sign-in or a wait for an MCP server's task, and has no tool. */
      prompt: z.boolean().optional(),
      /**
       * The tool is not among the agent's tools, so only the outer handler has it. If an approver may edit the call's
       * parameters, `editable` is the tool's schema.
       */
      unlisted: z.object({ editable: z.record(z.string(), z.unknown()).optional() }).optional(),
    }),
    /**
     * A value that the next run of the handler of the call `parent` gets without working it out again. With an empty
     * `stepId` there is no value, and the event only marks the `StoreChanged` events after it as that handler's writes.
     */
    desc("StepRecorded", {
      parent: z.string(),
      stepId: z.string(),
      value: JsonValue.optional(),
    }),
    /** The handler has left memory, because all its nested calls wait. With `needsRoom`, one waits for any job's end. */
    desc("HandlerReleased", { toolCallId: z.string(), needsRoom: z.boolean().optional(), parent }),
    desc("HandlerResumed", { toolCallId: z.string(), parent }),
    desc("PreToolCall", {
      toolCall: ToolCall,
      parent,
      onCancel: z.boolean().optional(),
      skipped: z.boolean().optional(),
    }),
    desc("ToolProgress", { toolCallId: z.string(), parent, data: JsonValue }),
    desc("PostToolCall", {
      toolCall: ToolCall,
      parent,
      ...outcome,
      rendered: z.string(),
      cut: z.boolean().optional(),
      uncut: z.string().optional(),
      /** `rendered` describes the result, and does not quote it whole. */
      previewed: z.boolean().optional(),
      /** On a nested result: `rendered` comes from the tool's `render`. Otherwise `rendered` does not hold the result. */
      hasRender: z.boolean().optional(),
      kept: KeptMark.optional(),
      revised: z.boolean().optional(),
      cause: z.string().optional(),
    }),
    desc("ToolCallPending", {
      toolCall: ToolCall,
      parent,
      kind: z.enum(["approval", "dynamic", "question", "signIn"]),
      /** What a question or a sign-in says to the user. */
      message: z.string().optional(),
      /** The JSON Schema of a question's answer. */
      schema: z.record(z.string(), z.unknown()).optional(),
      /** Where to sign in, and the one user who is shown that. */
      signIn: z.object({ url: z.string(), userId: z.string() }).optional(),
      whileWaiting: z.literal("queue").optional(),
      deadline: z.number().optional(),
      child: z.string().optional(),
      via: z.string().optional(),
    }),
    desc("ToolCallSuspended", {
      toolCallId: z.string(),
      parent,
      deadline: z.number(),
      background: z.boolean().optional(),
      child: z.string().optional(),
      brief: Lineage.pick({ agent: true, output: true, asks: true, tells: true, caps: true })
        .extend({ task: z.string() })
        .optional(),
      attachments: outcome.attachments,
      sources: outcome.sources,
      /** For a job that is polled: what the poll needs to know, and when the first one is due. */
      pollState: JsonValue.optional(),
      pollAt: z.number().optional(),
    }),
    /** The job's work is still going on, and is polled again at `pollAt`. */
    desc("JobPolled", { toolCallId: z.string(), pollAt: z.number() }),
    desc("ToolCallReported", { toolCallId: z.string(), parent, ...outcome, digest: z.string().optional() }),
    desc("ToolCallFinished", { toolCall: ToolCall, parent, ...outcome, cut: z.boolean().optional() }),
    desc("ToolCallAnswered", {
      toolCallId: z.string(),
      parent,
      approved: z.boolean().optional(),
      comment: z.string().optional(),
      params: JsonValue.optional(),
      result: JsonValue.optional(),
      error: z.string().optional(),
      attachments: Payload.shape.attachments,
      by: z.string(),
      expired: z.boolean().optional(),
      digest: z.string().optional(),
    }),

    desc("StoreChanged", {
      name: z.string(),
      value: JsonValue,
      public: z.boolean().optional(),
      by: z.string().optional(),
      previousSeq: z.number().optional(),
      /** The phase that wrote the store had no outcome, so this write does not belong to the event before it. */
      alone: z.boolean().optional(),
      /**
       * For a handler that makes nested calls: how many of its `set` and `update` calls this event adds. Default: 1.
       * The number is negative if a later run takes some back.
       */
      writes: z.number().optional(),
    }),
    desc("Rewound", {
      toSeq: z.number(),
      /** The facts that had been added to the message at `toSeq` are taken off it. */
      dropsFacts: z.boolean().optional(),
    }),
    desc("Redacted", { by: z.string() }),

    // Bookkeeping, so that a restart finds in the log what user code has asked for and which hooks still have to run.
    desc("StopRequested", { ...Stop.shape, refused: z.boolean().optional() }),
    desc("HookRan", { hook: z.enum(["after:toolCall", "after:step"]), toolCallId: z.string().optional(), parent }),
    /** `upload` is the size and the index under which a repeat of the upload finds the file. */
    desc("FileExpires", { fileId: z.string(), at: z.number(), upload: z.tuple([z.number(), z.number()]).optional() }),
    desc("FileStored", {
      fileId: z.string(),
      mediaType: z.string(),
      name: z.string().optional(),
      size: z.number(),
      charset: z.string().optional(),
      width: z.number().optional(),
      height: z.number().optional(),
      /** The file is an encrypted PDF. */
      locked: z.boolean().optional(),
      /** The file is cut short, or is an error page under the type of an image or a PDF. */
      damaged: z.boolean().optional(),
      /** The file that this one was converted from. */
      originalId: z.string().optional(),
      by: z.string(),
    }),
    /** With neither `result` nor `reason`, the converter has found that the original will do. */
    desc("FileConverted", {
      fileId: z.string(),
      variantId: z.string(),
      result: Conversion.optional(),
      reason: z.string().optional(),
      /** For a failure: how many attempts in a row have failed, and from when a later turn tries again. */
      failures: z.number().optional(),
      retryAt: z.number().optional(),
    }),
    /** Replaces the views of the files of the message `id`. A file with no view is sent as it is. */
    desc("FilesPrepared", { id: z.string(), files: z.array(FileView) }),
    desc("TurnSlept", {}),
    desc("ChildStarted", Lineage.shape),
    desc("ChildHeard", { toolCallId: z.string(), childSeq: z.number(), total: Usage }),
    desc("RequestOpened", {
      requestId: z.string(),
      kind: z.enum(REQUEST_KINDS),
      turnId: z.string(),
      user: User,
      /** The request's cost if it is cut off at once. Absent until the request is allowed, when it is opened again. */
      estimate: Usage.optional(),
      output: z.object({ maxTokens: z.number(), usdPerToken: z.number().optional() }).optional(),
    }),
    desc("RequestClosed", { requestId: z.string(), usage: Usage.optional() }),
    /** Each field that is present replaces the one that was logged before. */
    desc("AgentConfigured", { turnEndRetry: TurnEndRetry.optional(), features: FeatureConfig.optional() }),
    desc("Erased", { agent: z.string().optional(), stores: z.record(z.string(), JsonValue).optional() }),
    desc("DeliveryOwed", {
      id: z.string(),
      /** The effect to run. */
      errand: effectSchema(),
      user: User.optional(),
      outlives: z.boolean().optional(),
      body: Payload.shape.meta,
    }),
    desc("DeliveryAttempted", { id: z.string(), attempt: z.number(), retryAt: z.number() }),
    desc("DeliverySettled", { id: z.string(), delivered: z.boolean(), cause: z.string().optional() }),

    // No longer written, but old exports hold them. `log/upcast.ts` turns them into the events above.
    desc("Watched", FeatureConfig.shape),
    desc("TurnEndWatched", { retry: TurnEndRetry }),
    desc("TurnEndAttempted", { turnId: z.string(), attempt: z.number(), retryAt: z.number() }),
    desc("TurnEndSettled", { turnId: z.string(), delivered: z.boolean(), cause: z.string().optional() }),
  ]);

  const AgentEvent = z.object({
    /** Counts stored events from 1, and is their only order: a deployed clock stands still between I/O. Live events have none. */
    seq: z.number().optional(),
    id: z.string(),
    /** Epoch milliseconds. */
    created: z.number(),
    turn: z.string().optional(),
    /** Set on the first event of a fork. The copy is complete once a `Forked` event with this value follows. */
    fork: z.string().optional(),
    desc: EventDesc,
  });
  return { Stop, Lineage, Omission, Cause, Pruned, SeqRange, FeatureConfig, EventDesc, AgentEvent };
}

type Schemas = ReturnType<typeof buildSchemas>;
let schemas: Schemas | undefined;

/** Builds the schemas when they are first needed. A conversation does not validate its own events, so most workers never do. */
export function eventSchemas(): Schemas {
  schemas ??= buildSchemas();
  return schemas;
}

/** What `context.stop` was given. */
export type Stop = z.infer<Schemas["Stop"]>;
/** Where a sub-agent's conversation belongs. */
export type Lineage = z.infer<Schemas["Lineage"]>;
export type Omission = z.infer<Schemas["Omission"]>;
export type FileView = Desc<"FilesPrepared">["files"][number];
export type Cause = z.infer<Schemas["Cause"]>;
export type SeqRange = z.infer<Schemas["SeqRange"]>;
export type FeatureConfig = z.infer<Schemas["FeatureConfig"]>;

/** What happened, by `type`. Some types and fields are private, and only an admin sees them. */
export type EventDesc = z.infer<Schemas["EventDesc"]>;

/** The description of one type of event, such as `Desc<"UserMessage">`. */
export type Desc<Type extends EventDesc["type"]> = Extract<EventDesc, { type: Type }>;

/**
 * One event, stored or live. The schema round-trips JSON.
 *
 * @example
 * const event = AgentEvent.parse(JSON.parse(frame.data));
 */
export const AgentEvent: z.ZodLazy<Schemas["AgentEvent"]> = /* @__PURE__ */ z.lazy(() => eventSchemas().AgentEvent);
export type AgentEvent = z.infer<Schemas["AgentEvent"]>;

/** An event of the log. */
export type StoredEvent = AgentEvent & { seq: number };
