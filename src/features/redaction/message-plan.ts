// Redacting one message: each version of it, and the events that hold a copy.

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
  /** The message's id and, if it recurs, those of its runs. */
  readonly #ids: Set<string>;
  /** The `seq` of each of the message's `MessageQueued` events, by which a notice refers to a schedule. */
  readonly #queuedSeqs = new Set<number | undefined>();
  /** The turns whose start has a digest of it, and the one whose `output` was read from it. */
  readonly #startedTurns = new Set<string | undefined>();
  #outputTurn: string | undefined;
  /** If it is a call's outcome: that call. */
  readonly #toolCallId: string | undefined;
  readonly #isReceipt: boolean;
  /** Files that something else has too. They stay, or a member could delete another's file by attaching it. */
  readonly #sharedFileIds = new Set<string>();

  /** Throws unless there is such a message, and `caller` may redact it. */
  constructor(log: Log, messageId: string, { user, isAdmin }: Caller) {
    super(log);
    this.#ids = new Set([messageId]);
    const authors = new Set<string | undefined>();
    const background = new Set<string>();
    let isReceipt = false;
    for (const event of eventsAfter(withInlineFilesLeft(log), 0)) {
      const { desc } = event;
      if (desc.type === "ToolCallSuspended" && desc.background) background.add(desc.toolCallId);
      if (!this.#isIt(event)) continue;
      if (desc.type === "MessageQueued") authors.add(desc.job ? undefined : desc.user?.id);
      else authors.add("author" in desc ? desc.author : undefined);
      if ("job" in desc && desc.job) this.#toolCallId = desc.job.toolCallId;
      if (desc.type !== "PostToolCall") continue;
      this.#toolCallId = desc.toolCall.id;
      isReceipt = background.has(desc.toolCall.id);
    }
    this.#isReceipt = isReceipt;
    if (authors.size === 0) throw new TurnlogError("not_found", "messageId: this conversation has no such message.");
    if (!isAdmin && !authors.has(user.id))
      throw new TurnlogError("forbidden", "Only its author or an admin may redact a message.");
  }

  protected read(event: StoredEvent): undefined {
    const { seq, turn, desc } = event;
    if (desc.type === "MessageQueued" && desc.series !== undefined && this.#ids.has(desc.series))
      this.#ids.add(desc.messageId);
    const isCopy = this.#isIt(event) || this.#holdsOutcome(desc);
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
    if (this.#isIt(event) || this.#holdsOutcome(desc)) return withoutDigest(emptied(desc));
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

  /** A notice is no message: it stands in no history, and its copies do not carry its id. */
  #isIt(event: StoredEvent): boolean {
    const { desc } = event;
    if (desc.type === "MessageQueued") return desc.kind !== "diagnostics" && this.#ids.has(desc.messageId);
    const message = messageOf(event);
    return message !== undefined && this.#ids.has(message.id);
  }

  /** Whether the event has brought the result that the message tells of. */
  #holdsOutcome(desc: EventDesc): boolean {
    if (this.#toolCallId === undefined || this.#isReceipt) return false;
    if (desc.type === "ToolCallFinished") return desc.toolCall.id === this.#toolCallId;
    return (
      (desc.type === "ToolCallAnswered" || desc.type === "ToolCallReported" || desc.type === "ToolCallSuspended") &&
      desc.toolCallId === this.#toolCallId
    );
  }
}

function emptied(desc: EventDesc): EventDesc {
  const outcome = (given: { result?: unknown; error?: string }): { result?: string; error?: string } => ({
    result: given.result === undefined ? undefined : REDACTED,
    error: given.error === undefined ? undefined : REDACTED,
  });
  switch (desc.type) {
    case "MessageQueued":
    case "UserMessage":
      return { ...desc, ...NO_PAYLOAD };
    case "AssistantMessage":
      // Its calls stay, because their results follow.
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
    default:
      return desc;
  }
}
