// Counting what each request to a model costs, and telling the hooks and the spend caps of it at least once.

import { clone } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import type { Handlers } from "../../kernel/commands/command.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { errorOf, failure, interruptionOf, unlessStopped } from "../../kernel/ending.ts";
import type { Feature } from "../../kernel/feature.ts";
import { exists, jobAtWork } from "../../kernel/log/state.ts";
import { type EffectHandlers, phaseFor } from "../../kernel/outbox/handlers.ts";
import { callConversation, countChild } from "../sub-agents/status.ts";
import { meter, permit, REFUSED } from "./middleware.ts";
import { reduceUsage } from "./state.ts";

const deliverUsage: EffectHandlers["usage"] = {
  inOrder: true,
  lineOf: ({ hooks, root = "" }) => (hooks === "release" ? `release ${root}` : "usage"),
  followsTurn: true,
  survivesErasure: () => true,
  async attempt(runtime, delivery, life) {
    const { requestId, request: kind, usage, child, turn, root, hooks, user } = delivery;
    if (root !== undefined) {
      const errand = { kind: "usage", turn, requestId, request: kind, usage, hooks } as const;
      await callConversation(runtime, root, "childUsage", { ...errand, child: runtime.host.conversationId }, user);
      return undefined;
    }
    const phase = await phaseFor(runtime, delivery, life);
    for (const release of hooks === "user" ? [] : runtime.agent.releases)
      await phase.run("The release of a reservation", (context) => release({ requestId, usage, context }));
    if (hooks === "release") return { phase };
    await phase.hook("after:request", clone({ requestId, kind, child, usage }));
    if (usage) await phase.hook("usage", clone({ requestId, kind, child, usage })).catch(unlessStopped(life));
    return { phase };
  },
};

/** What a sub-agent asks of the conversations above it, before and after each of its requests. */
const commands: Handlers<Conversation, "permit" | "childUsage"> = {
  async permit(parent, { request, ...spent }) {
    countChild(parent.log, spent);
    const job = jobAtWork(parent.log.state, spent.toolCallId);
    if (!job) return { refusal: "Its parent no longer waits for it." };
    const life = new Lifetime(parent.log.life);
    try {
      const phase = await phaseFor(parent, job, life);
      const given = await permit(parent, phase, request);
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
  childUsage(root, errand, { user }) {
    const { log } = root;
    const outlives = !exists(log.state) || undefined;
    if (log.state.seq === 0) log.append([{ type: "Erased" }]);
    const id = `${errand.hooks === "release" ? "release" : "usage"}:${errand.requestId}`;
    log.append([{ type: "DeliveryOwed", id, errand, user, outlives }]);
    root.advance();
    return {};
  },
};

export const usage: Feature<Conversation> = {
  reduce: reduceUsage,
  aroundRequest: meter,
  commands,
  effects: { usage: deliverUsage },
};
