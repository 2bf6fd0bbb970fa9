// How each kind of thing in the outbox is delivered.

import { TurnlogError } from "../../common/error.ts";
import { clone, toJsonText } from "../../common/json.ts";
import type { Lifetime } from "../../common/lifetime.ts";
import { DELIVERY_RETRY } from "../../common/limits.ts";
import { callConversation, childStatusOf } from "../../features/sub-agents/status.ts";
import { fieldsOf } from "../../models/fields.ts";
import { type Call, outcomeOfJob, parseParams, resultOfCall, review } from "../calls/call.ts";
import { jobOutcomeEvents } from "../calls/jobs.ts";
import { currentText } from "../definition/store.ts";
import { errorResult, unlessStopped } from "../ending.ts";
import type { Desc, EventDesc } from "../events/schema.ts";
import { parsedArguments, payloadOf, type ToolCall } from "../events/values.ts";
import { originOf } from "../inbox/ids.ts";
import type { Log, NewEvent } from "../log/log.ts";
import { eventsBefore, visibleEventsBefore } from "../log/read.ts";
import { resultOf } from "../log/result.ts";
import { type Delivery, findJob, type State, takesReport } from "../log/state.ts";
import { Phase, type PhaseScope, type Runtime } from "../phase/phase.ts";

type Owed<Kind extends Delivery["kind"]> = Extract<Delivery, { kind: Kind }>;

/** What is stored with a delivery's success: the writes of the user code that it ran, and what follows from it. */
interface Delivered {
  phase?: Phase;
  events?(): NewEvent[];
}

/** How often a delivery is tried, and how its attempts are told in the log and in log lines. */
interface Terms {
  maxAttempts: number;
  /** The wait before the second attempt. It doubles each time. */
  delayMs: number;
  attempted(fields: { attempt: number; retryAt: number }): EventDesc;
  settled(fields: { delivered: boolean; cause?: string }): EventDesc;
  logLine: { name: string; about: object };
}

interface EffectHandler<Kind extends Delivery["kind"]> {
  /** Deliveries of this kind wait for one another. */
  inOrder?: boolean;
  /** Splits those that wait for one another into separate lines. */
  lineOf?(delivery: Owed<Kind>): string;
  /** In this process, a turn's result waits a moment for it. */
  followsTurn?: boolean;
  /** Whether it is still owed once the conversation is erased. */
  survivesErasure?(delivery: Owed<Kind>): boolean;
  /** Where they differ from the usual. The agent may not be loaded, so they come from the log. */
  terms?(delivery: Owed<Kind>, state: State): Partial<Terms>;
  /** What is stored when the last attempt has failed. */
  abandoned?(runtime: Runtime, delivery: Owed<Kind>): NewEvent[];
  attempt(runtime: Runtime, delivery: Owed<Kind>, life: Lifetime): Promise<Delivered | undefined>;
}

const always = (): boolean => true;

export type EffectHandlers = { [Kind in Delivery["kind"]]: EffectHandler<Kind> };

const HANDLERS: Partial<EffectHandlers> = {
  turnEnd: {
    inOrder: true,
    followsTurn: true,
    terms: ({ turn }, { loaded }) => ({
      ...(loaded.turnEndRetry ?? { maxAttempts: 1, delayMs: 0 }),
      attempted: (fields) => ({ type: "TurnEndAttempted", turnId: turn, ...fields }),
      settled: (fields) => ({ type: "TurnEndSettled", turnId: turn, ...fields }),
      logLine: { name: "turn_end", about: { turn } },
    }),
    async attempt(runtime, delivery, life) {
      const phase = await phaseFor(runtime, delivery, life, ["turnEndTimeoutMs"]);
      await phase.hook("turnEnd", { result: await resultOf(runtime.log, delivery.turn) }).catch(unlessStopped(life));
      return { phase };
    },
  },
  onErase: {
    survivesErasure: always,
    async attempt(runtime, delivery, life) {
      const phase = await phaseFor(runtime, delivery, life);
      await phase.hook("erase", clone({ reason: delivery.reason, stores: delivery.stores }));
      return { phase };
    },
  },
  onCancel: {
    survivesErasure: always,
    async attempt(runtime, delivery, life) {
      const { toolCall } = delivery;
      const phase = await phaseFor(runtime, delivery, life);
      if (delivery.outlives) restoreStores(runtime, phase, delivery.seq);
      const { tool, params } = await callFor(runtime, phase, toolCall);
      if (!tool) throw new TurnlogError("misconfigured", `The agent no longer has the tool "${toolCall.name}".`);
      await phase.run(`\`onCancel\` of "${tool.name}"`, (context) =>
        tool.onCancel?.(params, Object.assign(context, { toolCallId: toolCall.id })),
      );
      return { phase };
    },
  },
  outcome: {
    inOrder: true,
    terms: () => ({ maxAttempts: 12 }),
    abandoned({ log }, { toolCallId }) {
      const job = findJob(log.state, toolCallId);
      const error = "The call has ended, but the agent's code failed on its outcome.";
      return job ? jobOutcomeEvents(log, job, errorResult(job.toolCall, { code: "outcome_unknown", error })) : [];
    },
    async attempt(runtime, { toolCallId }, life) {
      const job = findJob(runtime.log.state, toolCallId);
      if (!job) return undefined;
      const call = { ...(await callFor(runtime, await phaseFor(runtime, job, life), job.toolCall)), extras: {} };
      const result = resultOfCall(
        call,
        await review(runtime, call, await outcomeOfJob(runtime, call, job)),
        runtime.limits,
      );
      // A rewind may have ended it meanwhile.
      return {
        phase: call.phase,
        events: () => (findJob(runtime.log.state, toolCallId) ? jobOutcomeEvents(runtime.log, job, result) : []),
      };
    },
  },
  child: {
    survivesErasure: ({ op }) => op === "erase",
    async attempt(runtime, { op, child, toolCallId }) {
      const input = { parent: runtime.host.conversationId, toolCallId };
      const { refusal: error } = await callConversation(runtime, child, `${op}Child`, input);
      const isRefused = (): boolean => error !== undefined && takesReport(runtime.log.state, toolCallId);
      return { events: () => (isRefused() ? [{ type: "ToolCallReported", toolCallId, error }] : []) };
    },
  },
  news: {
    inOrder: true,
    async attempt(runtime) {
      const { lineage } = runtime.log.state;
      if (lineage) await callConversation(runtime, lineage.parent, "news", await childStatusOf(runtime.log, lineage));
      return undefined;
    },
  },
  title: {
    terms: () => ({ maxAttempts: 3 }),
    async attempt(runtime, delivery, life) {
      const { state } = runtime.log;
      const phase = await phaseFor(runtime, delivery, life);
      const { title: write } = runtime.agent;
      const title = write && !state.paused && (await phase.run("`titleWith`", write));
      return { phase, events: () => (title && state.title === undefined ? [{ type: "TitleSet", title }] : []) };
    },
  },
  index: {
    inOrder: true,
    attempt: async ({ host, log }) => void (await host.relist?.({ title: log.state.title })),
  },
  file: { inOrder: true, attempt: async ({ files }, { fileId }) => void (await files.delete(fileId)) },
};

export function handlerOf<Kind extends Delivery["kind"]>(
  effects: Partial<EffectHandlers>,
  { kind }: { kind: Kind },
): EffectHandler<Kind> {
  const handler = effects[kind] ?? HANDLERS[kind];
  if (!handler) throw new Error(`No feature delivers "${kind}".`);
  return handler;
}

export function termsOf(effects: Partial<EffectHandlers>, delivery: Delivery, state: State): Terms {
  const { kind, id } = delivery;
  return {
    ...DELIVERY_RETRY,
    attempted: (fields) => ({ type: "DeliveryAttempted", id, ...fields }),
    settled: (fields) => ({ type: "DeliverySettled", id, ...fields }),
    logLine: { name: "delivery", about: { kind, id } },
    ...handlerOf(effects, delivery).terms?.(delivery, state),
  };
}

/** A phase for user code that runs after its turn, or beside it. */
export async function phaseFor(
  runtime: Runtime,
  { turn = "", user, seq, outlives, body }: Pick<Delivery, "user" | "seq" | "outlives" | "body"> & { turn?: string },
  life: Lifetime,
  deadlines?: PhaseScope["deadlines"],
): Promise<Phase> {
  await runtime.loadAgent();
  const asked = outlives ? { message: undefined, body } : askedIn(runtime.log, turn, seq);
  return new Phase(runtime, { id: turn, user, step: 0, ...asked, life, deadlines });
}

/** The erasures before `fromSeq`, newest first. The first is the one that a delivery there has outlived. */
export function* erasuresBefore(log: Log, fromSeq: number): Generator<Desc<"Erased"> & { seq: number }> {
  for (const { desc, seq } of eventsBefore(log, fromSeq)) if (desc.type === "Erased") yield { ...desc, seq };
}

/** Gives a phase the stores as they were at that erasure. */
function restoreStores({ log, agent }: Runtime, { writes }: Phase, seq: number): void {
  const [erasure] = erasuresBefore(log, seq);
  const held = new Map(Object.entries(erasure?.stores ?? {}));
  for (const store of agent.stores.values()) {
    const value = held.get(store.name);
    writes.replace(store, value === undefined ? toJsonText(store.initial) : currentText(store, value));
  }
}

/** The call with today's tool of its name, if there is one. */
async function callFor(runtime: Runtime, phase: Phase, toolCall: ToolCall): Promise<Omit<Call, "extras">> {
  const tool = (await runtime.agent.tools(phase)).get(toolCall.name);
  const parsed = tool && (await parseParams(phase, tool, toolCall.arguments));
  // Work that an earlier schema took must still be stopped.
  return { phase, tool, toolCall, params: parsed?.params ?? fieldsOf(parsedArguments(toolCall)) };
}

/** The turn's message and body. The conversation may have moved on since, so they come from the log. */
function askedIn(log: Log, turn: string, seq: number): Pick<PhaseScope, "message" | "body"> {
  const origin = originOf(log, turn);
  const body = origin?.body;
  if (origin?.type === "MessageQueued") return { message: { id: turn, ...payloadOf(origin) }, body };
  for (const { id, desc } of visibleEventsBefore(log, seq)) {
    if (desc.type === "UserMessage" && !desc.steered)
      return { message: { id: desc.messageId ?? id, ...payloadOf(desc) }, body };
  }
  return { message: undefined, body };
}
