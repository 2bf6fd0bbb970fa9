// Runs a command in the conversation that it is for.

import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { FOR_FORKS } from "../../features/fork/fork.ts";
import { append } from "../../features/import/append.ts";
import { FROM_FAMILY } from "../../features/sub-agents/commands.ts";
import { childrenOf } from "../../features/sub-agents/status.ts";
import { repairHistory } from "../../models/history.ts";
import { repairTool } from "../../models/tool-schema.ts";
import { agentConfigEvents } from "../agent-config.ts";
import { abandonedJobEvent } from "../calls/jobs.ts";
import type { Conversation } from "../conversation.ts";
import { storedText } from "../definition/store.ts";
import { PAUSED } from "../ending.ts";
import { erase } from "../erasure.ts";
import type { User } from "../events/values.ts";
import { sentOf } from "../inbox/message.ts";
import { readEvents, readState } from "../log/pages.ts";
import { pastRequest } from "../log/requests.ts";
import { resultOf } from "../log/result.ts";
import { childrenAtWork, exists } from "../log/state.ts";
import { StoreWrites } from "../phase/stores.ts";
import { answer } from "./answer.ts";
import { assertAdmin, type CommandName, type Handlers, type Input, type Output, TRAITS } from "./command.ts";
import { regenerate, step } from "./regenerate.ts";
import { cancel, send } from "./send.ts";

const HANDLERS: Partial<Handlers<Conversation, CommandName>> = {
  send(conversation, input, caller) {
    if (input.cron !== undefined) assertAdmin(caller, "send a recurring message");
    return send(conversation, sentOf(input, "turn", caller.user));
  },
  external: (conversation, { type, ...input }, { user, isAdmin }) =>
    send(
      conversation,
      type === "Diagnostics"
        ? sentOf(input, "diagnostics", user)
        : { ...sentOf(input, "steer", user), byAdmin: isAdmin || undefined },
    ),
  step,
  regenerate,
  answer,
  cancel,
  result: ({ log }, { turn }) => resultOf(log, turn),
  async state(conversation, query) {
    await conversation.loadStores();
    return { ...readState(conversation.log, query), stores: conversation.stores.shown(query.private) };
  },
  async events(conversation, query) {
    if (!query.private) await conversation.loadStores();
    return readEvents(conversation.log, query, (event) => conversation.stores.view(event));
  },
  request({ log }, { seq }, caller) {
    assertAdmin(caller, "read what the model was sent");
    const { tools, ...rest } = pastRequest(log, seq, repairHistory);
    return { ...rest, tools: tools.map(repairTool) };
  },
  children: ({ log }) => ({ children: childrenOf(log).map(({ child }) => child) }),
  async getStore(conversation, { name, private: mayBePrivate }) {
    const { stores } = conversation;
    // What is written can be read privately even when the agent is broken, or no longer has the store.
    await (mayBePrivate && stores.seqOf(name) > 0 ? conversation.loadStores() : conversation.loadAgent());
    const value = stores.value(name);
    if (value === undefined) throw noSuchStore();
    if (mayBePrivate || stores.named(name)?.public) return value;
    throw new TurnlogError("forbidden", "This store is private: only an admin may read it.");
  },
  async setStore(conversation, { name, value }, { user }) {
    const { stores, log } = conversation;
    const store = (await conversation.loadAgent()).stores.get(name);
    if (!store) throw noSuchStore();
    const text = storedText(store, value, stores.maxBytes);
    await conversation.register();
    const writes = new StoreWrites(stores, false);
    writes.replace(store, text);
    log.append([
      ...agentConfigEvents(log.state, conversation.agent),
      ...writes.take().map((desc) => ({ ...desc, by: user.id })),
    ]);
    return JSON.parse(text);
  },
  append,
  async pause(conversation, { paused }, caller) {
    assertAdmin(caller, "pause or resume a conversation");
    const { log } = conversation;
    if (paused) await conversation.register();
    if (paused === (log.state.paused ?? false)) return { paused };
    log.append([{ type: paused ? "Paused" : "Resumed", by: caller.user.id }]);
    if (paused && log.state.turn)
      conversation.turns.turnOf(log.state.turn).end({ reason: "cancelled", detail: PAUSED });
    // A sub-agent would go on asking its model.
    for (const job of paused ? childrenAtWork(log.state) : []) log.append([abandonedJobEvent(job, "cancelled")]);
    conversation.advance();
    return { paused };
  },
  setTitle(conversation, { title }) {
    if (!exists(conversation.log.state)) throw new TurnlogError("not_found", "There is no such conversation.");
    conversation.log.append([{ type: "TitleSet", title }]);
    conversation.advance();
    return { title };
  },
  async erase(conversation, { authorized }, { user, isAdmin }) {
    const { log, host } = conversation;
    if (!authorized && !isAdmin && exists(log.state) && user.id !== host.owner && user.id !== log.state.startedBy)
      throw new TurnlogError("forbidden", "Only whoever began a conversation, its owner or an admin may erase it.");
    await erase(conversation, "request");
    return { erased: true };
  },
  ...FROM_FAMILY,
  ...FOR_FORKS,
};

/** Runs a command, and resolves when all that its output tells of is durable. With no `user`, the server's own code asks. */
export async function execute<V extends CommandName>(
  conversation: Conversation,
  verb: V,
  input: Input<V>,
  user: User | undefined,
): Promise<Output<V>> {
  const { forChild, endsTurn, closesLog } = TRAITS[verb];
  if (!forChild) conversation.assertWritable();
  if (!endsTurn) conversation.advance();
  const caller = { user: clone(user) ?? { id: conversation.host.owner }, isAdmin: !user || user.admin === true };
  const handler = conversation.features.commands[verb] ?? HANDLERS[verb];
  if (!handler) throw new TurnlogError("not_found", "There is no such command.");
  const output = await handler(conversation, input, caller);
  if (!closesLog) await conversation.log.durable();
  return output;
}

function noSuchStore(): TurnlogError {
  return new TurnlogError("not_found", "name: the agent has no store of that name.");
}
