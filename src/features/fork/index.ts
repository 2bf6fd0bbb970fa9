// A fork is a copy of its source's log up to a point, event for event, followed by the events that close whatever was
// open at that point.

import { TurnlogError } from "../../common/error.ts";
import { privateView } from "../../kernel/events/privacy.ts";
import type { Desc, StoredEvent } from "../../kernel/events/schema.ts";
import type { Attachment } from "../../kernel/events/values.ts";
import { attachmentsOf, isStored } from "../../kernel/events/values.ts";
import type { Feature } from "../../kernel/feature.ts";
import { markActive } from "../../kernel/log/fold.ts";
import { withInlineFilesLeft } from "../../kernel/log/format.ts";
import { removeEffects } from "../../kernel/log/outbox.ts";
import { pageAfter } from "../../kernel/log/read.ts";
import { exists } from "../../kernel/log/state.ts";
import { copyPage, isBeingCopied } from "./copy.ts";
import { beforeRunningTurn, endOfTurnWith } from "./fork-point.ts";

declare module "../../kernel/log/state.ts" {
  interface State {
    /** The id of the fork, while the log holds only a part of it. */
    copying?: string;
    /** Set once the log is a complete fork. */
    forked?: Desc<"Forked">;
  }
}

declare module "../../kernel/commands/command.ts" {
  interface Commands {
    forkPoint: [{ messageId?: string }, { seq: number; mark: string }];
    forkPage: [{ afterSeq: number; seq: number; mark: string }, { events: StoredEvent[]; files: Attachment[] }];
    /** A page with no events completes the copy. */
    copy: [
      { forked: Omit<Desc<"Forked">, "type" | "by">; afterSeq: number; events: StoredEvent[] },
      { isWhole: boolean },
    ];
  }
}

export const fork: Feature = {
  reduce(state, event) {
    const { desc } = event;
    if (event.fork !== undefined) state.copying = event.fork;
    if (desc.type !== "Forked") return;
    markActive(state, event);
    Object.assign(state, { forked: desc, startedBy: desc.by, paused: undefined });
    if (state.copying === desc.fork) state.copying = undefined;
    // The source runs its own effects.
    removeEffects(state, () => true);
  },

  // The work in an unfinished copy is the source's. All that is due here is to delete the copy if its pages stop coming.
  due(list, conversation) {
    if (!conversation.log.state.copying) return list;
    return [{ at: 0, start: () => isBeingCopied(conversation) || conversation.eraser.discardWhenIdle() }];
  },

  commands: {
    forkPoint: {
      access: "internal",
      run(source, { messageId }) {
        const { log } = source;
        source.assertAllowed("write");
        if (!exists(log.state)) throw new TurnlogError("not_found", "There is no such conversation.");
        const seq = messageId === undefined ? beforeRunningTurn(log) : endOfTurnWith(log, messageId);
        return { seq, mark: log.state.mark };
      },
    },
    forkPage: {
      access: "internal",
      run({ log }, { afterSeq, seq, mark }) {
        if (mark !== log.state.mark) throw new TurnlogError("gone", "The conversation was erased.");
        const events = Array.from(pageAfter(withInlineFilesLeft(log), afterSeq, seq), privateView);
        const files = events.flatMap(({ desc }) =>
          desc.type === "FileConverted" && desc.result
            ? { mediaType: desc.result.mediaType, url: log.filesPath + desc.result.fileId }
            : attachmentsOf(desc),
        );
        return { events, files: files.filter(isStored) };
      },
    },
    copy: { access: "internal", run: copyPage },
  },
  aroundCommands: {
    state: async ({ log }, query, _, next) => ({ ...(await next(query)), forkedFrom: log.state.forked?.from }),
  },
};
