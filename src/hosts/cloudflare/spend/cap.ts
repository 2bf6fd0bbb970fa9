import { type Bundle, definitionOf } from "../../../agent/agent.ts";
import { inTime } from "../../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../../common/error.ts";
import { MAX_OWNER_CHARS } from "../../../common/limits.ts";
import type { Released } from "../../../features/usage/middleware.ts";
import type { Context } from "../../../kernel/definition/context.ts";
import { replyRoomOf } from "../../../kernel/definition/definition.ts";
import { checkId } from "../../../kernel/events/parse.ts";
import { cacheWritePrice } from "../../../models/tally.ts";
import { type Binding, callObject, checkBinding } from "../stubs.ts";
import type { Grant, Reservation, Spend, SpendPeriod } from "./ledger.ts";

const LEDGER_TIMEOUT_MS = 10_000;
/**
 * A request that has to give back another cap's money asks again after half to one and a half times this long. The time
 * is random, so that two requests do not keep taking the money that the other needs.
 */
const RETRY_MS = 500;
/** The lowest limit on a reply that every provider takes. */
const MIN_OUTPUT_TOKENS = 16;
/**
 * Enough for a model that reasons. A title is written while the next turn runs, so it must not reserve all the money.
 */
const TITLE_OUTPUT_TOKENS = 2_000;

interface LedgerStub {
  reserve(reservation: Reservation): Promise<Grant>;
  giveBack(requestId: string): Promise<void>;
  settle(requestId: string, usd: number): Promise<void>;
  read(per: SpendPeriod): Promise<Spend>;
}

/** The Durable Object binding of `SpendLedger`. */
export type LedgerBinding = Binding<LedgerStub>;

/** The options of `spendCap`. */
export interface SpendCapOptions {
  /** The binding of your exported `SpendLedger`. */
  ledger: LedgerBinding;
  /** The dollars that each key may spend in a period. */
  usd: number;
  /** The period: a calendar day or month, in UTC. */
  per: SpendPeriod;
  /**
   * Names who pays. Default: the turn's user, within the owner. Stores cannot be read here, because a request may be
   * counted after its conversation has been erased.
   */
  key?(context: Pick<Context, "owner" | "user" | "conversationId">): string;
}

/** Whose spending to read: a user of an owner (`user` defaults to `owner`), or a value of the cap's own `key`. */
export type Spender = { owner: string; user?: string } | { key: string };

/**
 * Caps what a user spends across all of their conversations, summaries, titles and sub-agents included. The most that a
 * request can cost is reserved before it is made. If other requests have reserved the rest, the request waits for
 * them. Once the money is spent, the turn ends as `stopped`. Models need `prices`.
 * A request with no `maxOutputTokens` is given one: up to 16,000, as far as the money goes.
 *
 * @example
 * agent.use(spendCap({ ledger: this.env.LEDGER, usd: 2, per: "day" }));
 */
export function spendCap({ ledger, usd: capUsd, per, key }: SpendCapOptions): Bundle {
  checkBinding(ledger, "spendCap's `ledger`");
  checkPeriod(per);
  if (typeof capUsd !== "number" || !(capUsd >= 0))
    throw new TurnlogError("misconfigured", "spendCap needs `usd`, a number of dollars.");
  const payer = ({ owner, user, conversationId }: Context): string =>
    nameOf(key ? { key: key({ owner, user, conversationId }) } : { owner, user: user.id });
  const tryLedger = <T>(context: Context, ask: (stub: LedgerStub) => Promise<T>): Promise<T | undefined> =>
    callLedger(ledger, payer(context), ask).catch((error: unknown) => {
      report("ledger_failed", { conversationId: context.conversationId, cause: describeCause(error) });
      return undefined;
    });
  const period = per === "day" ? "today's" : "this month's";
  return (agent) => {
    const { releases } = definitionOf(agent);
    const isFirstCap = releases.length === 0;
    agent.onBeforeRequest(async ({ context, ...request }) => {
      const { requestId, kind, model, inputTokens, maxInputTokens = inputTokens, maxOutputTokens } = request;
      const { name, prices } = model;
      if (!prices) return { refuse: `The model "${name}" has no \`prices\`, which spendCap needs.` };
      const inputUsd = (maxInputTokens * Math.max(prices.input, cacheWritePrice(prices))) / 1e6;
      const cost = (outputTokens: number): number =>
        inputUsd + (((request.thinkingTokens ?? 0) + outputTokens) * prices.output) / 1e6;
      const maxTokens =
        maxOutputTokens ?? Math.min(replyRoomOf(model), kind === "title" ? TITLE_OUTPUT_TOKENS : Infinity);
      const minTokens = maxOutputTokens ?? Math.min(MIN_OUTPUT_TOKENS, maxTokens);
      const holdsOther = !isFirstCap || request.isReserved;
      const reservation = {
        requestId,
        per,
        capUsd,
        neededUsd: cost(minTokens),
        wantedUsd: cost(maxTokens),
        holdsOther,
      };
      const grant = await tryLedger(context, (stub) => stub.reserve(reservation));
      if (grant === undefined) return { refuse: "The spending limit could not be checked. Try again in a moment." };
      // A request that holds no money has waited inside the ledger, so it can be offered again at once.
      if (grant === "busy") return { waitMs: holdsOther ? RETRY_MS * (0.5 + Math.random()) : 0 };
      if (grant === "spent") {
        const isOfUnknownSize = maxInputTokens >= model.contextWindow && inputTokens < model.contextWindow / 2;
        if (!isOfUnknownSize)
          return { refuse: `${per === "day" ? "Today's" : "This month's"} spending limit has been reached.` };
        return {
          refuse: `Too little is left of ${period} spending limit for this request. A file such as a PDF may cost up to $${inputUsd.toFixed(2)} to read.`,
        };
      }
      return {
        maxOutputTokens:
          grant < cost(maxTokens) ? Math.max(minTokens, ((grant - cost(0)) * 1e6) / prices.output) : maxTokens,
      };
    });
    releases.push(({ requestId, usage, context, isWaiting }: Released) =>
      isWaiting
        ? tryLedger(context, (stub) => stub.giveBack(requestId))
        : callLedger(ledger, payer(context), (stub) => stub.settle(requestId, usage?.cost ?? 0)),
    );
  };
}

/**
 * Reads what has been spent and reserved under a `spendCap` today, or this month.
 *
 * @example
 * const { usd } = await readSpend(env.LEDGER, { owner: "acme", user: userId, per: "month" });
 */
export async function readSpend(ledger: LedgerBinding, which: Spender & { per: SpendPeriod }): Promise<Spend> {
  checkBinding(ledger, "readSpend's `ledger`");
  checkPeriod(which.per);
  const { usd, reservedUsd } = await callLedger(ledger, nameOf(which), (stub) => stub.read(which.per));
  return { usd, reservedUsd };
}

function checkPeriod(per: string): void {
  if (per !== "day" && per !== "month") throw new TurnlogError("misconfigured", '`per` must be "day" or "month".');
}

/** The name of a spender's ledger object. The parts are joined as JSON, so two spenders never get the same name. */
function nameOf(spender: Spender): string {
  if (!("key" in spender)) return JSON.stringify([spender.owner, spender.user ?? spender.owner]);
  if (typeof spender.key !== "string") throw new TurnlogError("misconfigured", "spendCap's `key` must give a string.");
  return JSON.stringify([checkId("key", spender.key, MAX_OWNER_CHARS)]);
}

function callLedger<T>(ledger: LedgerBinding, name: string, ask: (stub: LedgerStub) => Promise<T>): Promise<T> {
  return inTime(callObject(ledger, name, ask), LEDGER_TIMEOUT_MS, "The ledger");
}
