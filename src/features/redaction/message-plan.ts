// The plan for redacting one message: every version of the message, and the events that hold a copy.

import { TurnlogError } from "../../common/error.ts";
import type { Caller } from "../../kernel/commands/command.ts";
import { REDACTED } from "../../kernel/events/redaction.ts";
import type { EventDesc, Omission, StoredEvent } from "../../kernel/events/schema.ts";
import { attachmentsOf } from "../../kernel/events/values.ts";
import { withInlineFilesLeft } from "../../kernel/log/format.ts";
import type { Log } from "../../kernel/log/log.ts";
import { messageOf } from "../../kernel/log/messages.ts";
import { eventsAfter } from "../../kernel/log/read.ts";
import { Plan, storedIdOf, withoutDigest } from "./plan.ts";

/** The first JSON string in a notice about a schedule quotes the scheduled message. */
const QUOTED_MESSAGE = /"(?:[^"\\]|\\.)*"/;
const NO_PAYLOAD = { content: REDACTED, attachments: undefined, meta: undefined };
const NO_OUTCOME = { attachments: undefined, sources: undefined };

export class MessagePlan extends Plan {
  readonly coversTitle = false;
  /** The message's id and, if the message recurs, the ids of its runs. */
  readonly #ids: Set<string>;
  /** The `seq` of each of the message's `MessageQueued` events, by which a notice refers to a schedule. */
  readonly #queuedSeqs = new Set<number | undefined>();
  /** The turns that the message started. Their `PreConversation` may hold a digest of the message. */
  readonly #startedTurns = new Set<string | undefined>();
  /** If the message is a final reply, the turn whose `output` was parsed from that reply. */
  #outputTurn: string | undefined;
  /** If the message is the result of a tool call, the id of that call. */
  readonly #toolCallId: string | undefined;
  /** Whether the message only says that a background call has started. That call's real result is another message. */
  readonly #isBackgroundStart: boolean;
  /**
   * Files that another event also has. These are kept, or a member could delete someone else's file by attaching it.
   */
  readonly #sharedFileIds = new Set<string>();

  /** Throws if the message does not exist, or if `caller` may not redact it. */
  constructor(log: Log, messageId: string, { user, isAdmin }: Caller) {
    super(log);
    this.#ids = new Set([messageId]);
    const authors = new Set<string | undefined>();
    const background = new Set<string>();
    let isBackgroundStart = false;
    for (const event of eventsAfter(withInlineFilesLeft(log), 0)) {
      const { desc } = event;
      if (desc.type === "ToolCallSuspended" && desc.background) background.add(desc.toolCallId);
      if (!this.#isTarget(event)) continue;
      if (desc.type === "MessageQueued") authors.add(desc.job ? undefined : desc.user?.id);
      else authors.add("author" in desc ? desc.author : undefined);
      if ("job" in desc && desc.job) this.#toolCallId = desc.job.toolCallId;
      if (desc.type !== "PostToolCall") continue;
      this.#toolCallId = desc.toolCall.id;
      isBackgroundStart = background.has(desc.toolCall.id);
    }
    this.#isBackgroundStart = isBackgroundStart;
    if (authors.size === 0) throw new TurnlogError("not_found", "messageId: this conversation has no such message.");
    if (!isAdmin && !authors.has(user.id))
      throw new TurnlogError("forbidden", "Only its author or an admin may redact a message.");
  }

  protected read(event: StoredEvent): undefined {
    const { seq, turn, desc } = event;
    if (desc.type === "MessageQueued" && desc.series !== undefined && this.#ids.has(desc.series))
      this.#ids.add(desc.messageId);
    const isCopy = this.#isTarget(event) || this.#holdsResult(desc);
    // A copy that is already redacted does not count, so that repeating a redaction interrupts no running turn.
    if (isCopy && JSON.stringify(this.redact(event)) !== JSON.stringify(desc))
      this.firstSeq = Math.min(this.firstSeq, seq);
    if (isCopy && desc.type === "MessageQueued") this.#queuedSeqs.add(seq);
    if (isCopy && desc.type === "UserMessage") this.#startedTurns.add(turn);
    if (desc.type === "AssistantMessage" && (isCopy || turn === this.#outputTurn))
      this.#outputTurn = isCopy ? turn : undefined;
    for (const [index, file] of attachmentsOf(desc).entries()) {
      const id = storedIdOf(seq, file, index);
      if (id === undefined) continue;
      if (!isCopy) this.#sharedFileIds.add(id);
      if (this.#sharedFileIds.has(id)) this.fileIds.delete(id);
      else this.fileIds.add(id);
    }
  }

  protected redact(event: StoredEvent): EventDesc {
    const { turn, desc } = event;
    if (desc.type === "FileStored" && this.fileIds.has(desc.fileId)) return { ...desc, name: undefined };
    if (desc.type === "PreConversation" && this.#startedTurns.has(turn)) return withoutDigest(desc);
    if (desc.type === "PostConversation" && turn === this.#outputTurn && desc.output !== undefined)
      return { ...desc, output: REDACTED };
    if (this.#isTarget(event) || this.#holdsResult(desc)) return withoutDigest(withoutContent(desc));
    if ((desc.type === "MessageQueued" || desc.type === "Diagnostics") && this.#queuedSeqs.has(desc.aboutSeq))
      return { ...desc, content: desc.content.replace(QUOTED_MESSAGE, JSON.stringify(REDACTED)) };
    return this.#withoutFileNames(desc);
  }

  /** When a provider refuses one of the message's files, the events that record the omission store the file's name. */
  #withoutFileNames(desc: EventDesc): EventDesc {
    type Named = Pick<Omission, "id" | "name">;
    const namesFile = ({ id, name }: Named): boolean => name !== undefined && this.#ids.has(id);
    const unnamed = <Item extends Named>(item: Item): Item => (namesFile(item) ? { ...item, name: undefined } : item);
    switch (desc.type) {
      case "Pruned":
        return unnamed(desc);
      case "AssistantMessage":
        return desc.without?.some(namesFile) ? { ...desc, without: desc.without.map(unnamed) } : desc;
      case "OmissionsChanged": {
        const { causes, suspects } = desc;
        return {
          ...desc,
          causes: causes?.map(unnamed),
          suspects: Array.isArray(suspects) ? suspects.map(unnamed) : suspects,
        };
      }
      case "Failed": {
        const names = desc.without?.filter(namesFile).map(({ name }) => JSON.stringify(name)) ?? [];
        if (names.length === 0) return desc;
        const message = names.reduce((text, name) => text.replace(name, JSON.stringify(REDACTED)), desc.error.message);
        return { ...desc, error: { ...desc.error, message }, without: desc.without?.map(unnamed) };
      }
      default:
        return desc;
    }
  }

  /** Whether the event is a version of the message. A notice never is, because its copies do not carry its id. */
  #isTarget(event: StoredEvent): boolean {
    const { desc } = event;
    if (desc.type === "MessageQueued") return desc.kind !== "diagnostics" && this.#ids.has(desc.messageId);
    const message = messageOf(event);
    return message !== undefined && this.#ids.has(message.id);
  }

  /** Whether the event holds a copy of the tool result that is being redacted. */
  #holdsResult(desc: EventDesc): boolean {
    if (this.#toolCallId === undefined || this.#isBackgroundStart) return false;
    // A call's result may repeat the results of its nested calls, whose ids start with the outer call's id.
    if ("parent" in desc && `${desc.parent}_`.startsWith(`${this.#toolCallId}_`)) return true;
    if (desc.type === "ToolCallFinished") return desc.toolCall.id === this.#toolCallId;
    return (
      (desc.type === "ToolCallAnswered" || desc.type === "ToolCallReported" || desc.type === "ToolCallSuspended") &&
      desc.toolCallId === this.#toolCallId
    );
  }
}

function withoutContent(desc: EventDesc): EventDesc {
  const outcome = (given: { result?: unknown; error?: string }): { result?: string; error?: string } => ({
    result: given.result === undefined ? undefined : REDACTED,
    error: given.error === undefined ? undefined : REDACTED,
  });
  switch (desc.type) {
    case "MessageQueued":
    case "UserMessage":
      return { ...desc, ...NO_PAYLOAD };
    case "AssistantMessage":
      // The reply keeps its tool calls, because their results follow in the history.
      return {
        ...desc,
        content: REDACTED,
        reasoning: undefined,
        parts: undefined,
        sources: undefined,
        providerCalls: undefined,
      };
    case "PostToolCall": {
      const rendered = desc.error === undefined ? REDACTED : `Error: ${REDACTED}`;
      return { ...desc, ...NO_OUTCOME, ...outcome(desc), rendered, uncut: undefined, cause: undefined };
    }
    case "ToolCallAnswered":
      return { ...desc, ...outcome(desc), attachments: undefined };
    case "ToolCallReported":
    case "ToolCallFinished":
      return { ...desc, ...NO_OUTCOME, ...outcome(desc) };
    case "ToolCallSuspended":
      return { ...desc, ...NO_OUTCOME };
    case "StepRecorded":
      return { ...desc, value: REDACTED };
    default:
      return desc;
  }
}
