// Everything that can be asked of a conversation. `Agent`, server code and HTTP all end up here.

import type { MaybePromise } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { clone, type Json } from "../common/json.ts";
import { storedText } from "../definition/store.ts";
import type {
  AnswerInput,
  CancelInput,
  EventsQuery,
  ExternalInput,
  MessageInput,
  RegenerateInput,
  StateQuery,
  StepInput,
} from "../events/inputs.ts";
import type { User } from "../events/values.ts";
import { turnKey } from "../log/journal.ts";
import type { NewEvent } from "../log/log.ts";
import {
  type ConversationState,
  type EventPage,
  type Receipt,
  readEvents,
  readState,
  resultOf,
  type TurnResult,
} from "../log/pages.ts";
import { answer } from "./answer.ts";
import type { Conversation } from "./conversation.ts";
import { closedCalls, interruptionOf, withdrawal } from "./ending.ts";
import { type Arrival, assertUnused, type Caller, closesCalls, joins } from "./inbox.ts";
import { prepareMessage, type Sent, sentOf } from "./message.ts";
import { turnEndWatch } from "./outbox.ts";
import { regenerate, step } from "./regenerate.ts";
import { StoreWrites } from "./stores.ts";

/** Each verb's input, already checked, and its output. Both are plain JSON. */
export interface Commands {
  send: [MessageInput, Receipt];
  external: [Exclude<ExternalInput, { type: "Cancelled" }>, Receipt];
  step: [StepInput, Receipt];
  regenerate: [RegenerateInput, Receipt];
  answer: [AnswerInput & { toolCallId: string }, Receipt];
  cancel: [CancelInput, { cancelled: string[] }];
  result: [{ turn: string }, TurnResult];
  state: [StateQuery, ConversationState];
  events: [EventsQuery, EventPage];
  getStore: [{ name: string; private?: boolean }, Json];
  setStore: [{ name: string; value: Json }, Json];
  erase: [Record<string, never>, { erased: true }];
}

export type Verb = keyof Commands;
export type Input<V extends Verb> = Commands[V][0];
export type Output<V extends Verb> = Commands[V][1];

/** Sends a command to a conversation, wherever that runs. */
export type Transport = <V extends Verb>(verb: V, input: Input<V>, user: User | undefined) => Promise<Output<V>>;

type Handler<V extends Verb> = (conversation: Conversation, input: Input<V>, caller: Caller) => MaybePromise<Output<V>>;

const HANDLERS: { [V in Verb]: Handler<V> } = {
  send: (conversation, input, { user }) => send(conversation, sentOf(input, "turn", user)),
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
    log.append(writes.take().map((desc) => ({ ...desc, by: user.id })));
    return JSON.parse(text);
  },
  async erase(conversation) {
    conversation.close(new TurnlogError("gone", "The conversation was erased."));
    await conversation.host.erase();
    return { erased: true };
  },
};

/** Runs a command, and resolves when all that its output tells of is durable. With no `user`, the server's own code asks. */
export async function execute<V extends Verb>(
  conversation: Conversation,
  verb: V,
  input: Input<V>,
  user: User | undefined,
): Promise<Output<V>> {
  // A turn that a restart interrupted is not taken up again only to be ended.
  if (verb !== "cancel" && verb !== "erase") conversation.advance();
  const caller = { user: clone(user) ?? { id: conversation.host.owner }, isAdmin: !user || user.admin === true };
  const output = await HANDLERS[verb](conversation, input, caller);
  if (verb !== "erase") await conversation.log.durable();
  return output;
}

function send(conversation: Conversation, sent: Sent): Promise<Receipt> {
  const { log, inbox } = conversation;
  const { id, kind } = sent;
  return inbox.admit(sent, async (life) => {
    const prepared = await prepareMessage(conversation, sent, life, { assertRoom: () => inbox.assertRoom(sent) });
    if (!prepared) return { turn: id };
    const { queued, phase } = prepared;
    await conversation.register(kind === "diagnostics" ? "" : queued.content);
    assertUnused(log, id);
    const ending = prepared.ending ?? interruptionOf(life);
    if (!ending) inbox.assertRoom({ ...sent, body: queued });
    const running = log.state.turn;
    const turn = running && joins(queued, running.user) ? running.id : kind === "diagnostics" ? undefined : id;
    const batch: NewEvent[] = [
      ...turnEndWatch(log.state, conversation.loadedAgent),
      { desc: queued, key: turnKey(id) },
    ];
    if (!ending && closesCalls(log.state, queued))
      batch.push(...closedCalls(log.state, "the user sent another message"));
    if (phase) phase.finish(batch, turn);
    else log.append(batch, turn);
    if (ending) log.append(withdrawal(queued, ending));
    conversation.advance();
    return { turn: id };
  });
}

/** Cancels in one commit, waiting for no user code. With nothing to cancel, it stores nothing. */
function cancel(
  conversation: Conversation,
  { turn: named }: CancelInput,
  { isAdmin }: Caller,
): { cancelled: string[] } {
  const { log, inbox } = conversation;
  const { turn, waiting, queue } = log.state;
  const cancelled: string[] = [];
  const applies = (id: string | undefined, { kind, at }: Partial<Arrival> = {}): boolean => {
    if (named === undefined) return kind !== "diagnostics" && at === undefined;
    if (id === named && kind === "diagnostics" && !isAdmin)
      throw new TurnlogError("forbidden", "Only an admin may withdraw a notice.");
    return id === named;
  };
  // A steering message that has joined the turn stands for it.
  if (turn && [turn.id, ...turn.joined].some((id) => applies(id))) {
    conversation.turnOf(turn).end({ reason: "cancelled" });
    cancelled.push(turn.id);
  }
  const closes = waiting !== undefined && applies(waiting.id);
  if (closes) {
    // That turn has had its stopping event, so these belong to none.
    log.append([...closedCalls(log.state, "it was cancelled"), { type: "Cancelled" }]);
    cancelled.push(waiting.id);
  }
  for (const message of queue.filter((queued) => applies(queued.messageId, queued))) {
    log.append(withdrawal(message, { reason: "cancelled" }));
    cancelled.push(message.messageId);
  }
  cancelled.push(...inbox.cancel((arrival) => (arrival.id === undefined ? closes : applies(arrival.id, arrival))));
  // The commit waits for the event loop to turn, so the provider's connection is closed before the write blocks it.
  conversation.advance();
  return { cancelled: [...new Set(cancelled)] };
}

function noSuchStore(): TurnlogError {
  return new TurnlogError("not_found", "name: the agent has no store of that name.");
}
