// The commands that only read.

import { TurnlogError } from "../../common/error.ts";
import { repairHistory } from "../../models/history.ts";
import { repairTool } from "../../models/tool-schema.ts";
import { EventsQuery, StateQuery } from "../events/inputs.ts";
import { readEvents, readState } from "../log/pages.ts";
import { pastRequest } from "../log/requests.ts";
import { resultOf } from "../log/result.ts";
import type { CommandDefinitions } from "./definition.ts";

export const READING_COMMANDS: CommandDefinitions<"result" | "state" | "events" | "request" | "getStore"> = {
  result: { access: "read", run: ({ log }, { turn }, { user }) => resultOf(log, turn, user.id) },
  state: {
    schema: StateQuery,
    access: "read",
    async run(conversation, query, { user }) {
      await conversation.loadStores();
      return { ...readState(conversation.log, query, user.id), stores: conversation.stores.shown(query.private) };
    },
  },
  events: {
    schema: EventsQuery,
    access: "read",
    async run(conversation, query) {
      if (!query.private) await conversation.loadStores();
      return readEvents(conversation.log, query, (event) => conversation.stores.view(event));
    },
  },
  request: {
    access: "read",
    adminAction: () => "read what the model was sent",
    async run(conversation, { seq }) {
      const { log } = conversation;
      const search = log.state.loaded.toolList && (await conversation.loadAgent()).toolSearch;
      const { tools, ...rest } = pastRequest(log, seq, (messages, sent) =>
        repairHistory(search?.wrapCalls(messages, sent) ?? messages),
      );
      return { ...rest, tools: tools.map(repairTool) };
    },
  },
  getStore: {
    access: "read",
    async run(conversation, { name, private: mayBePrivate }) {
      const { stores } = conversation;
      // An admin can read a store that was written even if the agent cannot be made, or no longer has the store.
      await (mayBePrivate && stores.seqOf(name) > 0 ? conversation.loadStores() : conversation.loadAgent());
      const value = stores.value(name);
      if (value === undefined) throw noSuchStore();
      if (mayBePrivate || stores.named(name)?.public) return value;
      throw new TurnlogError("forbidden", "This store is private: only an admin may read it.");
    },
  },
};

export function noSuchStore(): TurnlogError {
  return new TurnlogError("not_found", "name: the agent has no store of that name.");
}
