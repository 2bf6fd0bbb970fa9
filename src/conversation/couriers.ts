// How each kind of thing in the outbox is delivered.

import { TurnlogError } from "../common/error.ts";
import { clone, toJsonText } from "../common/json.ts";
import type { Lifetime } from "../common/lifetime.ts";
import { DELIVERY_RETRY } from "../common/limits.ts";
import { currentText } from "../definition/store.ts";
import type { Desc, EventDesc } from "../events/schema.ts";
import { parsedArguments, payloadOf, type ToolCall } from "../events/values.ts";
import type { Log, NewEvent } from "../log/log.ts";
import { eventsBefore, visibleEventsBefore } from "../log/read.ts";
import { resultOf } from "../log/result.ts";
import { type Delivery, findJob, type State, takesReport } from "../log/state.ts";
import { fieldsOf } from "../models/fields.ts";
import { type Call, outcomeOfJob, parseParams, resultOfCall, review } from "./call.ts";
import { errorResult, unlessStopped } from "./ending.ts";
import { originOf } from "./ids.ts";
import { toldOf } from "./jobs.ts";
import { newsOf, reach } from "./news.ts";
import { type Home, Phase, type Purpose } from "./phase.ts";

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

interface Courier<Kind extends Delivery["kind"]> {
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
  abandoned?(home: Home, delivery: Owed<Kind>): NewEvent[];
  attempt(home: Home, delivery: Owed<Kind>, life: Lifetime): Promise<Delivered | undefined>;
}

const always = (): boolean => true;

export type Couriers = { [Kind in Delivery["kind"]]: Courier<Kind> };

const COURIERS: Partial<Couriers> = {
  turnEnd: {
    inOrder: true,
    followsTurn: true,
    terms: ({ turn }, { loaded }) => ({
      ...(loaded.turnEndRetry ?? { maxAttempts: 1, delayMs: 0 }),
      attempted: (fields) => ({ type: "TurnEndAttempted", turnId: turn, ...fields }),
      settled: (fields) => ({ type: "TurnEndSettled", turnId: turn, ...fields }),
      logLine: { name: "turn_end", about: { turn } },
    }),
    async attempt(home, delivery, life) {
      const phase = await phaseFor(home, delivery, life, ["turnEndTimeoutMs"]);
      await phase.hook("turnEnd", { result: await resultOf(home.log, delivery.turn) }).catch(unlessStopped(life));
      return { phase };
    },
  },
  onErase: {
    survivesErasure: always,
    async attempt(home, delivery, life) {
      const phase = await phaseFor(home, delivery, life);
      await phase.hook("erase", clone({ reason: delivery.reason, stores: delivery.stores }));
      return { phase };
    },
  },
  onCancel: {
    survivesErasure: always,
    async attempt(home, delivery, life) {
      const { toolCall } = delivery;
      const phase = await phaseFor(home, delivery, life);
      if (delivery.outlives) restoreStores(home, phase, delivery.seq);
      const { tool, params } = await callFor(home, phase, toolCall);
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
      return job ? toldOf(log, job, errorResult(job.toolCall, { code: "outcome_unknown", error })) : [];
    },
    async attempt(home, { toolCallId }, life) {
      const job = findJob(home.log.state, toolCallId);
      if (!job) return undefined;
      const call = { ...(await callFor(home, await phaseFor(home, job, life), job.toolCall)), extras: {} };
      const result = resultOfCall(call, await review(home, call, await outcomeOfJob(home, call, job)), home.limits);
      // A rewind may have ended it meanwhile.
      return {
        phase: call.phase,
        events: () => (findJob(home.log.state, toolCallId) ? toldOf(home.log, job, result) : []),
      };
    },
  },
  child: {
    survivesErasure: ({ op }) => op === "erase",
    async attempt(home, { op, child, toolCallId }) {
      const input = { parent: home.host.conversationId, toolCallId };
      const { refusal: error } = await reach(home, child, `${op}Child`, input);
      const isRefused = (): boolean => error !== undefined && takesReport(home.log.state, toolCallId);
      return { events: () => (isRefused() ? [{ type: "ToolCallReported", toolCallId, error }] : []) };
    },
  },
  news: {
    inOrder: true,
    async attempt(home) {
      const { lineage } = home.log.state;
      if (lineage) await reach(home, lineage.parent, "news", await newsOf(home.log, lineage));
      return undefined;
    },
  },
  title: {
    terms: () => ({ maxAttempts: 3 }),
    async attempt(home, delivery, life) {
      const { state } = home.log;
      const phase = await phaseFor(home, delivery, life);
      const { title: write } = home.agent;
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

export function courierOf<Kind extends Delivery["kind"]>(
  effects: Partial<Couriers>,
  { kind }: { kind: Kind },
): Courier<Kind> {
  const courier = effects[kind] ?? COURIERS[kind];
  if (!courier) throw new Error(`No feature delivers "${kind}".`);
  return courier;
}

export function termsOf(effects: Partial<Couriers>, delivery: Delivery, state: State): Terms {
  const { kind, id } = delivery;
  return {
    ...DELIVERY_RETRY,
    attempted: (fields) => ({ type: "DeliveryAttempted", id, ...fields }),
    settled: (fields) => ({ type: "DeliverySettled", id, ...fields }),
    logLine: { name: "delivery", about: { kind, id } },
    ...courierOf(effects, delivery).terms?.(delivery, state),
  };
}

/** A phase for user code that runs after its turn, or beside it. */
export async function phaseFor(
  home: Home,
  { turn = "", user, seq, outlives, body }: Pick<Delivery, "user" | "seq" | "outlives" | "body"> & { turn?: string },
  life: Lifetime,
  deadlines?: Purpose["deadlines"],
): Promise<Phase> {
  await home.loadAgent();
  const asked = outlives ? { message: undefined, body } : askedIn(home.log, turn, seq);
  return new Phase(home, { id: turn, user, step: 0, ...asked, life, deadlines });
}

/** The erasures before `fromSeq`, newest first. The first is the one that a delivery there has outlived. */
export function* erasuresBefore(log: Log, fromSeq: number): Generator<Desc<"Erased"> & { seq: number }> {
  for (const { desc, seq } of eventsBefore(log, fromSeq)) if (desc.type === "Erased") yield { ...desc, seq };
}

/** Gives a phase the stores as they were at that erasure. */
function restoreStores({ log, agent }: Home, { writes }: Phase, seq: number): void {
  const [erasure] = erasuresBefore(log, seq);
  const held = new Map(Object.entries(erasure?.stores ?? {}));
  for (const store of agent.stores.values()) {
    const value = held.get(store.name);
    writes.replace(store, value === undefined ? toJsonText(store.initial) : currentText(store, value));
  }
}

/** The call with today's tool of its name, if there is one. */
async function callFor(home: Home, phase: Phase, toolCall: ToolCall): Promise<Omit<Call, "extras">> {
  const tool = (await home.agent.tools(phase)).get(toolCall.name);
  const parsed = tool && (await parseParams(phase, tool, toolCall.arguments));
  // Work that an earlier schema took must still be stopped.
  return { phase, tool, toolCall, params: parsed?.params ?? fieldsOf(parsedArguments(toolCall)) };
}

/** The turn's message and body. The conversation may have moved on since, so they come from the log. */
function askedIn(log: Log, turn: string, seq: number): Pick<Purpose, "message" | "body"> {
  const origin = originOf(log, turn);
  const body = origin?.body;
  if (origin?.type === "MessageQueued") return { message: { id: turn, ...payloadOf(origin) }, body };
  for (const { id, desc } of visibleEventsBefore(log, seq)) {
    if (desc.type === "UserMessage" && !desc.steered)
      return { message: { id: desc.messageId ?? id, ...payloadOf(desc) }, body };
  }
  return { message: undefined, body };
}
