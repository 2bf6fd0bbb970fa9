// Counting what each request to a model costs, and reporting that to the hooks and the spend caps at least once.

import { clone } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import type { CommandDefinitions } from "../../kernel/commands/definition.ts";
import type { PlannedRequest } from "../../kernel/definition/hooks.ts";
import { errorOf, failure, interruptionOf, unlessStopped } from "../../kernel/ending.ts";
import type { Effect } from "../../kernel/events/effects.ts";
import type { Desc } from "../../kernel/events/schema.ts";
import type { Feature } from "../../kernel/feature.ts";
import { exists, jobAtWork, type OpenedRequest } from "../../kernel/log/state.ts";
import { costOf } from "../../kernel/model-request.ts";
import { type EffectHandlers, phaseFor } from "../../kernel/outbox/effect-handler.ts";
import { callConversation } from "../sub-agents/children.ts";
import { type ChildStatus, countChild } from "../sub-agents/status.ts";
import { meter, type Permit, permit, REFUSED, release } from "./middleware.ts";
import { reduceUsage } from "./state.ts";

declare module "../../kernel/commands/command.ts" {
  interface Commands {
    permit: [Pick<ChildStatus, "toolCallId" | "total"> & { request: PlannedRequest }, Permit];
    childUsage: [Extract<Effect, { kind: "usage" }>, Record<string, never>];
  }
}

const deliverUsage: EffectHandlers["usage"] = {
  inOrder: true,
  laneOf: ({ hooks, root = "" }) => (hooks === "release" ? `release ${root}` : "usage"),
  followsTurn: true,
  survivesErasure: () => true,
  async attempt(runtime, delivery, life) {
    const { requestId, request: kind, usage, child, turn, root, hooks, user } = delivery;
    if (root !== undefined) {
      const effect = { kind: "usage", turn, requestId, request: kind, usage, hooks } as const;
      await callConversation(runtime, root, "childUsage", { ...effect, child: runtime.host.conversationId }, user);
      return undefined;
    }
    const phase = await phaseFor(runtime, delivery, life);
    if (hooks !== "user") await release(runtime, phase, { requestId, usage });
    if (hooks === "release") return { phase };
    await phase.hook("after:request", clone({ requestId, kind, child, usage }));
    if (usage) await phase.hook("usage", clone({ requestId, kind, child, usage })).catch(unlessStopped(life));
    return { phase };
  },
};

/** What a sub-agent sends its ancestors, before and after each of its requests. */
const commands: CommandDefinitions<"permit" | "childUsage"> = {
  permit: {
    access: "internal",
    async run(parent, { request, ...spent }) {
      countChild(parent.log, spent);
      const job = jobAtWork(parent.log.state, spent.toolCallId);
      if (!job) return { refusal: "Its parent no longer waits for it." };
      const life = new Lifetime(parent.log.life);
      try {
        const phase = await phaseFor(parent, job, life);
        const given = await permit(parent, phase, { ...request, toolCallId: spent.toolCallId });
        phase.finish([], undefined);
        return given;
      } catch (error) {
        const ending = interruptionOf(life) ?? failure(error);
        parent.log.life.check();
        if (ending.reason === "failed") throw errorOf(ending);
        return { refusal: ending.detail ?? REFUSED };
      } finally {
        life.end();
      }
    },
  },
  childUsage: {
    access: "internal",
    run(root, effect, { user }) {
      const { log } = root;
      const outlives = !exists(log.state) || undefined;
      if (log.state.seq === 0) log.append([{ type: "Erased" }]);
      const id = `${effect.hooks === "release" ? "release" : "usage"}:${effect.requestId}`;
      log.append([{ type: "DeliveryOwed", id, errand: effect, user, outlives }]);
      return {};
    },
  },
};

/** The event that counts a request whose end will never be seen. */
function countCutOff(request: OpenedRequest): Desc<"UsageCounted"> {
  return { type: "UsageCounted", requestId: request.requestId, usage: costOf(request) };
}

export const usage: Feature = {
  config: ({ hooks, releases }) => ({
    usage: hooks.has("usage") || hooks.has("after:request") || undefined,
    release: releases.length > 0 || undefined,
  }),
  reduce: reduceUsage,
  // A recorded request that is not under way was cut off by a restart. A reply's is counted with its turn's restart.
  due(list, { log, liveRequests }) {
    const open = log.state.requests.filter(({ kind }) => kind !== "reply");
    const count = (request: OpenedRequest): void =>
      log.append(liveRequests.has(request.requestId) ? [] : [countCutOff(request)]);
    return open.length > 0 ? [...open.map((request) => ({ at: 0, start: () => count(request) })), ...list] : list;
  },
  close: ({ log }, reason) => (reason === "erasure" ? log.state.requests.map(countCutOff) : []),
  aroundRequest: meter,
  commands,
  effects: { usage: deliverUsage },
};
