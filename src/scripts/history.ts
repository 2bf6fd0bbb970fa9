// The results and files that a conversation had when a script first started. Later events are left out, so that a script
// which runs again reads the same.

import { sleep } from "../common/async.ts";
import { MAX_PAGE_CHARS } from "../common/limits.ts";
import type { StoredEvent } from "../kernel/events/schema.ts";
import type { Attachment } from "../kernel/events/values.ts";
import { isNested } from "../kernel/log/calls.ts";
import type { Batch } from "../kernel/log/format.ts";
import type { Log } from "../kernel/log/log.ts";
import { visibleCommitsBefore } from "../kernel/log/read.ts";
import { toWireCallId } from "../models/wire.ts";
import { TOOL_NAME } from "./options.ts";

/** A tool's file that is not for the model is only for the user, so a script may not read it. */
export const isForModel = ({ forModel }: Attachment): boolean => forModel !== false;

/** Reads the log backwards, once, and only as far as the script's questions need. */
export class History {
  /** Newest first. */
  readonly files: Attachment[] = [];
  /** The `seq` of each outcome, under the call's id and under the id that a provider's API shows the model. */
  readonly results = new Map<string, number>();
  readonly #commits: Iterator<Batch>;
  /**
   * The files of the step that is being read. None of a script's files is for the model, so only the script's nested
   * results, which are read next, tell which files a tool made for the user alone.
   */
  #filesOfStep: Attachment[] = [];
  #charsSincePause = 0;

  constructor(log: Log, seq: number) {
    this.#commits = visibleCommitsBefore(log, seq);
  }

  /** Reads on until `find` returns something, or the log ends. */
  async search<Found>(find: () => Found | undefined): Promise<Found | undefined> {
    for (let found = find(); ; found = find()) {
      if (found !== undefined) return found;
      const { done, value } = this.#commits.next();
      if (done) return undefined;
      for (const event of value.events) this.#add(event);
      this.#charsSincePause += value.chars;
      if (this.#charsSincePause < MAX_PAGE_CHARS) continue;
      this.#charsSincePause = 0;
      await sleep(0);
    }
  }

  #add({ seq, desc }: StoredEvent): void {
    if (desc.type === "UserMessage" && !desc.job) this.files.push(...(desc.attachments ?? []).toReversed());
    if (desc.type === "AssistantMessage") this.files.push(...this.#filesOfStep.splice(0));
    if (desc.type !== "PostToolCall" && desc.type !== "ToolCallFinished") return;
    const { toolCall, attachments = [] } = desc;
    // The model is sent the outcome of every background call, nested or not.
    if (desc.type === "PostToolCall" && isNested(desc)) {
      const hidden = new Set(attachments.filter((file) => !isForModel(file)).map(({ url }) => url));
      if (hidden.size > 0) this.#filesOfStep = this.#filesOfStep.filter(({ url }) => !hidden.has(url));
      // The model never saw the calls inside another call, so their results are not listed.
      return;
    }
    this.#filesOfStep.push(...attachments.filter((file) => toolCall.name === TOOL_NAME || isForModel(file)).reverse());
    // A background call's outcome is newer than its receipt.
    for (const id of [toolCall.id, toWireCallId(toolCall.id)]) if (!this.results.has(id)) this.results.set(id, seq);
  }
}
