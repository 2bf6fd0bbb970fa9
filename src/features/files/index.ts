// Files that messages and results attach. A new file has an effect in the outbox that deletes it when it expires, and
// that effect is removed as soon as an event names the file.

import { fileIdOf } from "../../kernel/events/values.ts";
import type { Feature } from "../../kernel/feature.ts";
import { markActive } from "../../kernel/log/fold.ts";
import { fileKey } from "../../kernel/log/journal.ts";
import { enqueueEffect, removeEffects, updateEffect } from "../../kernel/log/outbox.ts";
import { listUnreadFiles, prepareFiles } from "./prepare.ts";

export const files: Feature = {
  reduce(state, event) {
    const { desc } = event;
    if ("attachments" in desc && desc.attachments) {
      const used = new Set(desc.attachments.map((file) => fileKey(fileIdOf(file))));
      removeEffects(state, ({ id }) => used.has(id));
    }
    switch (desc.type) {
      case "FileExpires":
        markActive(state, event);
        enqueueEffect(state, event, fileKey(desc.fileId), { kind: "file", fileId: desc.fileId });
        updateEffect(state, fileKey(desc.fileId), { dueAt: desc.at });
        return;
      case "FileStored":
        markActive(state, event);
        state.fileBytes = (state.fileBytes ?? 0) + desc.size;
        updateEffect(state, fileKey(desc.fileId), { bytes: desc.size });
        return;
      case "FileConverted":
        removeEffects(state, ({ id }) => id === (desc.result && fileKey(desc.result.fileId)));
        return;
      case "FilesPrepared": {
        // The provider's last count does not cover the files that now stand in a message which it has counted.
        const entry = state.window.entries.findLast(({ id }) => id === desc.id);
        if (entry && state.lastReport && entry.seq <= state.lastReport.seq) state.lastReport = undefined;
        return;
      }
      case "DeliverySettled":
      case "Forked":
        for (const delivery of state.outbox) {
          const isGone = delivery.kind === "file" && (desc.type === "Forked" || desc.id === delivery.id);
          if (isGone) state.fileBytes = (state.fileBytes ?? 0) - (delivery.bytes ?? 0);
        }
        return;
      default:
    }
  },

  // The bytes of an upload that no message has used are not copied, so nobody may use that upload in the copy.
  close: ({ log }, reason) =>
    log.state.outbox.flatMap((delivery) =>
      reason === "copy" && delivery.kind === "file"
        ? { type: "FileExpires", fileId: delivery.fileId, at: Date.now() }
        : [],
    ),

  beforeFit: prepareFiles,
  aroundReply: listUnreadFiles,

  effects: {
    file: {
      inOrder: true,
      isCleanup: true,
      attempt: async ({ host }, { fileId }) => void (await host.files.delete(fileId)),
    },
  },
};
