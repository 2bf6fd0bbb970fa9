// The part of the fold that records which items are left out of each model's requests.

import type { Cause, Omission, StoredEvent } from "../../kernel/events/schema.ts";
import type { State } from "../../kernel/log/state.ts";

/** After this long with no turn, the provider's behaviour may have changed, so every omission is due for a retry. */
const SILENCE_MS = 60 * 60 * 1_000;

/** The model's requests are known to pass without `causes` and `suspects`. */
export interface Omissions {
  /** The items that a request failed with and passed without. */
  causes: Cause[];
  /** The items that an unfinished search has not tested yet. The search puts them back from the end of the list. */
  suspects: Omission[];
  /** The last `failing` suspects are known to include a cause. 0 means that nothing is known. */
  failing: number;
}

interface RecoveryState {
  /** The number of turns since an item was first left out. */
  turn: number;
  /** When a turn last started or ended. */
  activeAt: number;
  /** The requests that the running step has made to find a cause or to retry an omission. */
  requests: number;
  /** An earlier step of the running turn has made such requests. */
  hasSearched?: boolean;
  models: Record<string, Omissions>;
}

declare module "../../kernel/log/state.ts" {
  interface State {
    /** Absent while nothing is left out for any model. */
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
    case "AssistantMessage":
      recovery.hasSearched ||= recovery.requests > 0;
      recovery.requests = 0;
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
      recovery.hasSearched = false;
      if (created - recovery.activeAt >= SILENCE_MS) {
        // A cause that is overdue keeps its earlier number, so that it is retried before those that have had their
        // turn.
        const due = (cause: Cause): Cause => ({ ...cause, retryTurn: Math.min(cause.retryTurn, recovery.turn) });
        for (const omissions of Object.values(recovery.models)) omissions.causes = omissions.causes.map(due);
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
