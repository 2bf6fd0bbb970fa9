// The part of the fold that tracks requests whose cost is not counted yet, and queues the usage hooks for each.

import type { FeatureConfig, Lineage, StoredEvent } from "../../kernel/events/schema.ts";
import type { Usage } from "../../kernel/events/values.ts";
import { enqueueEffect } from "../../kernel/log/outbox.ts";
import type { OpenedRequest, State } from "../../kernel/log/state.ts";

declare module "../../kernel/log/state.ts" {
  interface State {
    /**
     * The tokens that the provider reported for the latest reply and its request. They cover the messages up to `seq`.
     */
    lastReport?: {
      seq: number;
      tokens: number;
      /** The ids of the messages that had a part left out of that request. */
      without?: string[];
      /** The instructions and the tools have not changed since. */
      hasSetup: boolean;
      /** The window's `prunedAtSeq` at the time of the request. */
      prunedAtSeq: number;
    };
  }
}

export function reduceUsage(state: State, event: StoredEvent): void {
  const { desc, seq, created } = event;
  const withId = (requestId: string | undefined): OpenedRequest | undefined =>
    state.requests.find((open) => open.requestId === requestId);
  const reply = (): OpenedRequest | undefined => state.requests.find(({ kind }) => kind === "reply");
  const count = (open: OpenedRequest | undefined, usage: Usage | undefined): void => {
    if (!open) return;
    state.requests = state.requests.filter((other) => other !== open);
    if (!open.isClosed) enqueueHooks(state, event, open, usage);
  };
  switch (desc.type) {
    case "AgentConfigured":
      state.recordsRequests = hasListener(desc.features ?? state.loaded.features, state.lineage);
      return;
    case "ChildStarted":
      state.recordsRequests = hasListener(state.loaded.features, desc);
      return;
    case "RequestOpened":
      state.requests = [...state.requests.filter((open) => open !== withId(desc.requestId)), { ...desc, at: created }];
      return;
    case "RequestClosed": {
      const open = withId(desc.requestId);
      count(open, desc.usage);
      // The event that adds its cost to the totals may still wait for a hook, and a restart has to find that cost.
      if (open && desc.usage) state.requests.push({ ...open, estimate: desc.usage, isClosed: true });
      return;
    }
    case "UsageCounted":
      count(withId(desc.requestId), desc.usage);
      return;
    case "StepRetried":
      count(reply(), desc.usage);
      return;
    case "AssistantMessage": {
      const { usage, without, edited, providerCalls } = desc;
      count(reply(), usage);
      if (!usage || usage.estimated || providerCalls?.length) return;
      const tokens = usage.inputTokens + usage.outputTokens;
      // A hook that removed messages from this request may leave them in the next, so the report is no upper bound.
      if (edited) state.lastReport = undefined;
      else {
        const { prunedAtSeq } = state.window;
        // An item with a reason reports on a file's view, which the request had.
        const ids = without?.flatMap(({ id, reason }) => (reason === undefined ? id : []));
        state.lastReport = { seq, tokens, without: ids, hasSetup: true, prunedAtSeq };
      }
      return;
    }
    case "PostConversation":
    case "Failed":
      if (state.turn && state.turn.id === event.turn) count(reply(), undefined);
      return;
    case "Rewound":
      // A rewind to before a pruning brings back messages and files that the report does not include.
      if (state.lastReport && state.lastReport.prunedAtSeq > desc.toSeq) state.lastReport = undefined;
      return;
    case "ModelLoaded":
      // Another model counts differently, and may read files that the last one was not sent.
      state.lastReport = undefined;
      return;
    case "SystemPromptSet":
    case "ToolsListed":
    case "ToolAdded":
      if (state.lastReport) state.lastReport.hasSetup = false;
      return;
    case "Forked":
      // The requests that were open belong to the source conversation, which counts them.
      state.requests = [];
      return;
    default:
  }
}

/** Whether a hook or a spend cap, here or in an ancestor, has to be told what each request cost. */
function hasListener({ usage, release }: FeatureConfig, lineage: Lineage | undefined): boolean {
  return Boolean(usage || release || lineage?.tells || lineage?.caps?.length);
}

/** Releasing a cap's reservation is a separate effect from the user's hooks, so a hook that hangs cannot delay it. */
function enqueueHooks(state: State, event: StoredEvent, open: OpenedRequest, usage: Usage | undefined): void {
  const { requestId, kind: request, turnId: turn, user } = open;
  const { features } = state.loaded;
  const { caps = [], tells, root } = state.lineage ?? {};
  const enqueue = (id: string, to: { hooks?: "release" | "user"; root?: string }): void =>
    enqueueEffect(state, event, id, { kind: "usage", turn, requestId, request, usage, ...to }, user);
  if (features.release) enqueue(`release:${requestId}`, { hooks: "release" });
  for (const cap of caps) enqueue(`release:${requestId}:${cap}`, { hooks: "release", root: cap });
  if (features.usage) enqueue(`usage:${requestId}`, { hooks: features.release && "user" });
  if (tells) enqueue(`root:${requestId}`, { hooks: caps.includes(root ?? "") ? "user" : undefined, root });
}
