// Everything that can be asked of a conversation. `Agent`, server code and HTTP all end up here.
import { TurnlogError } from "../common/error.ts";
import { clone, type Json, toJson } from "../common/json.ts";
import { type Store, storedText } from "../definition/store.ts";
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
import { cancel } from "./cancel.ts";
import { regenerate, step } from "./rerun.ts";
import type { Runner } from "./runner.ts";
import { send } from "./send.ts";
import { stageStore, storedValue } from "./turn/store-writes.ts";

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

const HANDLERS: { [V in Verb]: (runner: Runner, input: Input<V>, user: User) => Output<V> | Promise<Output<V>> } = {
  send,
  external: (runner, { type, ...input }, user) =>
    send(runner, input, user, type === "UserMessage" ? "steer" : "diagnostics"),
  step,
  regenerate,
  answer: (runner, { toolCallId, ...input }, user) => answer(runner, toolCallId, input, user),
  cancel,
  result: ({ log }, { turn }) => resultOf(log, turn),
  state: ({ log }, query) => readState(log, query),
  events: ({ log }, query) => readEvents(log, query),
  async getStore(runner, { name, private: mayBePrivate }) {
    // Only a store that was never written needs the agent, for its initial value.
    const store = storedValue(runner, name) ?? unwritten(await findStore(runner, name));
    if (!store.public && !mayBePrivate)
      throw new TurnlogError("forbidden", "This store is private: only an admin may read it.");
    return toJson(store.value);
  },
  async setStore(runner, { name, value }) {
    const store = await findStore(runner, name);
    const text = storedText(store, value, runner.limits.maxStoreBytes);
    await runner.register("");
    stageStore(runner, store, text);
    return JSON.parse(text);
  },
  async erase(runner) {
    runner.close(new TurnlogError("gone", "The conversation was erased."));
    await runner.host.erase();
    return { erased: true };
  },
};

function unwritten(store: Store): { value: unknown; public?: boolean } {
  return { value: store.initial, public: store.public };
}

async function findStore(runner: Runner, name: string): Promise<Store> {
  const store = (await runner.loadAgent()).stores.get(name);
  if (!store) throw new TurnlogError("not_found", "name: the agent has no store of that name.");
  return store;
}

/** Runs a command, and resolves when all that its output tells of is durable. */
export async function execute<V extends Verb>(
  runner: Runner,
  verb: V,
  input: Input<V>,
  user: User | undefined,
): Promise<Output<V>> {
  // A turn that a restart interrupted is not taken up again only to be ended.
  if (verb !== "cancel" && verb !== "erase") runner.advance();
  const output = await HANDLERS[verb](runner, input, clone(user) ?? { id: runner.host.owner });
  if (verb !== "erase") await runner.log.durable();
  return output;
}
