// What a feature can add to a conversation. The kernel imports no feature, and calls only what is listed here.
// The list of features is fixed, in `features/index.ts`, because a log must fold the same way whichever agent is deployed.

import type { MaybePromise } from "../common/async.ts";
import type { Middleware } from "../common/middleware.ts";
import type { ClosingReason } from "./closing.ts";
import type { IncomingAnswers } from "./commands/answer.ts";
import type { CommandDefinitions, CommandWrappers } from "./commands/definition.ts";
import { KERNEL_COMMANDS } from "./commands/index.ts";
import type { Conversation } from "./conversation.ts";
import type { Definition } from "./definition/definition.ts";
import type { Due } from "./due.ts";
import type { MessageInput } from "./events/inputs.ts";
import type { Desc, FeatureConfig } from "./events/schema.ts";
import type { Files } from "./files.ts";
import type { NewMessage } from "./inbox/message.ts";
import type { Reducer } from "./log/fold.ts";
import type { NewEvent } from "./log/log.ts";
import type { Receipt } from "./log/result.ts";
import type { Queued, State } from "./log/state.ts";
import type { RequestMiddleware } from "./model-request.ts";
import type { EffectHandlers } from "./outbox/effect-handler.ts";
import { KERNEL_EFFECTS } from "./outbox/handlers.ts";
import type { GuardedAction, Runtime } from "./runtime.ts";
import type { ReplyMiddleware, ReplyStep } from "./turn/model-call.ts";

export interface Feature {
  /** Folds an event into the feature's own fields of the state. The kernel's fields are as they were before the event. */
  reduce?: Reducer;
  /** The settings of the agent that the feature's reducer needs. The kernel logs them whenever they change. */
  config?(agent: Definition, state: State): FeatureConfig;
  /** Returns the list of work that needs no request, with the feature's own work added. */
  due?(list: Due[], conversation: Conversation): Due[];
  /** The events that end the feature's open work, or carry it on in another form. */
  close?(runtime: Runtime, reason: ClosingReason): NewEvent[];
  /** Throws if the conversation is not allowed to perform `action`. */
  guard?(runtime: Runtime, action: GuardedAction): void;

  commands?: Partial<CommandDefinitions>;
  /** Middleware around commands that the kernel or another feature defines. */
  aroundCommands?: CommandWrappers;
  /** The handlers for the feature's effects in the outbox. */
  effects?: Partial<EffectHandlers>;

  /** Returns `message` with what the feature's own fields of `input` ask for. */
  readMessage?(message: NewMessage, input: MessageInput): NewMessage;
  /** The fields that the feature adds to the start of the turn of a queued message. */
  openTurn?(message: Queued): Partial<Desc<"PreConversation">>;
  /** Runs around the answers to calls, once the inbox has admitted them. */
  aroundAnswer?: Middleware<IncomingAnswers, Receipt>;
  /** Runs once in each step, before the window is measured and pruned for the request. */
  beforeFit?(step: ReplyStep): MaybePromise<void>;
  /** Runs around each attempt at a reply, before `onBeforeModelInvocation`. */
  aroundReply?: ReplyMiddleware;
  /** Runs around each request to a model, of any kind, just before the request is sent. */
  aroundRequest?: RequestMiddleware;
}

type Tables = "commands" | "effects";

/** The parts of all the features, by kind. The two tables include the kernel's own entries. */
export type Features = { [Part in Exclude<keyof Feature, Tables>]-?: NonNullable<Feature[Part]>[] } & {
  commands: CommandDefinitions;
  effects: EffectHandlers;
  createFiles(runtime: Runtime): Files;
};

// This is declared here because the types above depend on `Runtime`, and the lint allows no cycle of imports.
declare module "./runtime.ts" {
  interface Runtime {
    readonly features: Features;
  }
}

export function combineFeatures(features: readonly Feature[], createFiles: Features["createFiles"]): Features {
  const all = <Part extends keyof Feature>(part: Part): NonNullable<Feature[Part]>[] =>
    features.map((feature) => feature[part]).filter((value) => value != null);
  return {
    reduce: all("reduce"),
    config: all("config"),
    due: all("due"),
    close: all("close"),
    guard: all("guard"),
    commands: Object.assign({}, KERNEL_COMMANDS, ...all("commands")),
    aroundCommands: all("aroundCommands"),
    effects: Object.assign({}, KERNEL_EFFECTS, ...all("effects")),
    readMessage: all("readMessage"),
    openTurn: all("openTurn"),
    aroundAnswer: all("aroundAnswer"),
    beforeFit: all("beforeFit"),
    aroundReply: all("aroundReply"),
    aroundRequest: all("aroundRequest"),
    createFiles,
  };
}
