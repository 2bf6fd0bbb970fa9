// What a feature can add to a conversation. The list of features is fixed, in `features/index.ts`, because a log must
// fold the same way whichever agent is deployed.

import type { Reducer } from "../log/fold.ts";
import type { Handlers, Verb } from "./commands.ts";
import type { Couriers } from "./couriers.ts";

/** `Target` is the conversation that its commands run in. */
export interface Feature<Target> {
  /** Folds an event into the feature's own part of the state. */
  reduce?: Reducer;
  commands?: Partial<Handlers<Target, Verb>>;
  /** The handlers for the feature's entries in the outbox. */
  effects?: Partial<Couriers>;
}

/** All the features' parts, by kind. */
export interface Features<Target> {
  reducers: Reducer[];
  commands: NonNullable<Feature<Target>["commands"]>;
  effects: NonNullable<Feature<Target>["effects"]>;
}

export function combine<Target>(features: readonly Feature<Target>[]): Features<Target> {
  return {
    reducers: features.flatMap(({ reduce }) => reduce ?? []),
    commands: Object.assign({}, ...features.map(({ commands }) => commands)),
    effects: Object.assign({}, ...features.map(({ effects }) => effects)),
  };
}
