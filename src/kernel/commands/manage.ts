// The commands that change a conversation without running a turn.

import { TurnlogError } from "../../common/error.ts";
import { closeFeatures } from "../closing.ts";
import { storedText } from "../definition/store.ts";
import { PAUSED } from "../ending.ts";
import { erase } from "../erasure.ts";
import { exists } from "../log/state.ts";
import { StoreWrites } from "../phase/stores.ts";
import { type CommandDefinitions, never } from "./definition.ts";
import { noSuchStore } from "./read.ts";

export const MANAGING_COMMANDS: CommandDefinitions<"setStore" | "pause" | "erase"> = {
  setStore: {
    // `as(user).setStore` is open to server code, so it is the route that asks for an admin.
    access: "write",
    isRepeatable: never,
    async run(conversation, { name, value }, { user }) {
      const { stores, log } = conversation;
      const store = (await conversation.loadAgent()).stores.get(name);
      if (!store) throw noSuchStore();
      const text = storedText(store, value, stores.maxBytes);
      const writes = new StoreWrites(stores, false);
      writes.replace(store, text);
      log.append(writes.take().map((desc) => ({ ...desc, by: user.id })));
      return JSON.parse(text);
    },
  },
  pause: {
    access: "write",
    adminAction: () => "pause or resume a conversation",
    // Like a cancel, a pause has to work for someone who is over their limit.
    isLimited: ({ paused }) => !paused,
    isRepeatable: never,
    endsTurn: true,
    run(conversation, { paused }, { user }) {
      const { log, turns } = conversation;
      if (paused === (log.state.paused ?? false)) return { paused };
      log.append([{ type: paused ? "Paused" : "Resumed", by: user.id }]);
      if (!paused) return { paused };
      if (log.state.turn) turns.turnOf(log.state.turn).end({ reason: "cancelled", detail: PAUSED });
      log.append(closeFeatures(conversation, "pause"));
      return { paused };
    },
  },
  erase: {
    access: "erase",
    isRepeatable: never,
    endsTurn: true,
    closesLog: true,
    async run(conversation, { authorized }, { user, isAdmin }) {
      const { log, host } = conversation;
      if (!authorized && !isAdmin && exists(log.state) && user.id !== host.owner && user.id !== log.state.startedBy)
        throw new TurnlogError("forbidden", "Only whoever began a conversation, its owner or an admin may erase it.");
      await erase(conversation, "request");
      return { erased: true };
    },
  },
};
