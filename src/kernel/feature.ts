// What a feature can add to a conversation. The list of features is fixed, in `features/index.ts`, because a log must
// fold the same way whichever agent is deployed.

import type { CommandName, Handlers } from "./commands/command.ts";
import type { Reducer } from "./log/fold.ts";
import type { RequestMiddleware } from "./model-request.ts";
import type { EffectHandlers } from "./outbox/handlers.ts";
import type { ReplyMiddleware } from "./turn/model-call.ts";

/** `Target` is the conversation that its commands run in. */
export interface Feature<Target> {
  /** Folds an event into the feature's own part of the state. */
  reduce?: Reducer;
  commands?: Partial<Handlers<Target, CommandName>>;
  /** The handlers for the feature's entries in the outbox. */
  effects?: Partial<EffectHandlers>;
  /** Runs around each attempt at a reply, before `onBeforeModelInvocation`. */
  aroundReply?: ReplyMiddleware;
  /** Runs around each request to a model, of any kind, just before it is sent. */
  aroundRequest?: RequestMiddleware;
}

/** All the features' parts, by kind. */
export interface Features<Target> {
  reducers: Reducer[];
  commands: NonNullable<Feature<Target>["commands"]>;
  effects: NonNullable<Feature<Target>["effects"]>;
  aroundReply: ReplyMiddleware[];
  aroundRequest: RequestMiddleware[];
}

export function combine<Target>(features: readonly Feature<Target>[]): Features<Target> {
  return {
    reducers: features.flatMap(({ reduce }) => reduce ?? []),
    commands: Object.assign({}, ...features.map(({ commands }) => commands)),
    effects: Object.assign({}, ...features.map(({ effects }) => effects)),
    aroundReply: features.flatMap(({ aroundReply }) => aroundReply ?? []),
    aroundRequest: features.flatMap(({ aroundRequest }) => aroundRequest ?? []),
  };
}
