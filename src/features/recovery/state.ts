// What each model is going without, as the log has it.

import type { Cause, Omission, StoredEvent } from "../../kernel/events/schema.ts";
import type { State } from "../../kernel/log/state.ts";

/** After this long with no turn, the provider may well have changed, so every omission is tried again. */
const SILENCE_MS = 60 * 60 * 1_000;

/** The model's requests are known to pass without `causes` and `suspects`. */
export interface Omissions {
  causes: Cause[];
  /** What an unfinished search has not cleared yet. The search puts them back from the end of the list. */
  suspects: Omission[];
  /** How many of the last suspects are known to include a cause, or 0. */
  failing: number;
}

interface RecoveryState {
  /** Counts the turns since something was first left out. */
  turn: number;
  /** When a turn last started or ended. */
  activeAt: number;
  /** The requests that the running turn has made to find a cause, or to try an omission again. */
  requests: number;
  models: Record<string, Omissions>;
}

declare module "../../kernel/log/state.ts" {
  interface State {
    /** Absent while no model goes without anything. */
    recovery?: RecoveryState;
  }
}

export function omissionsOf({ recovery }: State, model: string): Omissions {
  const known = recovery && Object.hasOwn(recovery.models, model) && recovery.models[model];
  return known || { causes: [], suspects: [], failing: 0 };
}

export function reduceRecovery(state: State, { desc, created }: StoredEvent): void {
  if (desc.type === "OmissionsChanged" || (desc.type === "StepRetried" && desc.searching))
    state.recovery ??= { turn: 0, activeAt: created, requests: 0, models: {} };
  const { recovery } = state;
  if (!recovery) return;
  switch (desc.type) {
    case "StepRetried":
      if (desc.searching) recovery.requests++;
      return;
    case "OmissionsChanged": {
      const before = omissionsOf(state, desc.model);
      const { causes = before.causes, suspects: given = before.suspects, failing = before.failing } = desc;
      const suspects = typeof given === "number" ? before.suspects.slice(0, given) : given;
      recovery.models = { ...recovery.models, [desc.model]: { causes, suspects, failing } };
      if (causes.length + suspects.length === 0) delete recovery.models[desc.model];
      return;
    }
    case "PreConversation":
      recovery.turn++;
      recovery.requests = 0;
      if (created - recovery.activeAt >= SILENCE_MS) {
        for (const omissions of Object.values(recovery.models))
          omissions.causes = omissions.causes.map((cause) => ({ ...cause, retryTurn: recovery.turn }));
      }
      recovery.activeAt = created;
      if (Object.keys(recovery.models).length === 0) state.recovery = undefined;
      return;
    case "PostConversation":
    case "Failed":
      recovery.activeAt = created;
      return;
    default:
  }
}
