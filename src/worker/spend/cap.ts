import type { Bundle } from "../../agent/agent.ts";
import { inTime, sleep } from "../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { MAX_OWNER_CHARS } from "../../common/limits.ts";
import type { Context } from "../../definition/context.ts";
import { replyRoomOf } from "../../definition/definition.ts";
import { checkId } from "../../events/parse.ts";
import { type Binding, callObject, checkBinding } from "../stubs.ts";
import type { Grant, Reservation, Spend, SpendPeriod } from "./ledger.ts";

const LEDGER_TIMEOUT_MS = 10_000;
/** What others hold is mostly freed at once, as when the step before is settled. So a request waits this long for room. */
const WAITS_MS = [10, 30, 100, 300, 600, 1_000];
/** After that it goes on with less than it wants, down to this share. */
const LEAST_SHARE = 1 / 4;
/** The lowest limit on a reply that every provider takes. */
const MIN_OUTPUT_TOKENS = 16;
/** Enough to reason in. A title is written beside the next turn, and must leave that its room. */
const TITLE_OUTPUT_TOKENS = 2_000;

interface LedgerStub {
  reserve(reservation: Reservation): Promise<Grant>;
  settle(requestId: string, usd: number): Promise<void>;
  read(per: SpendPeriod): Promise<Spend>;
}

/** The Durable Object binding of `SpendLedger`. */
export type LedgerBinding = Binding<LedgerStub>;

/** What `spendCap` takes. */
export interface SpendCapOptions {
  ledger: LedgerBinding;
  /** The dollars that each key may spend in a period. */
  usd: number;
  per: SpendPeriod;
  /** Who pays. Default: the turn's user, within the owner. A bill outlives its conversation, so no store can be read here. */
  key?(context: Pick<Context, "owner" | "user" | "conversationId">): string;
}

/** A user within an owner, who by default is the owner, or else what a cap's own `key` gives. */
export type Spender = { owner: string; user?: string } | { key: string };

/**
 * Caps what a user spends across all of their conversations, summaries, titles and sub-agents included. The most that a
 * request can cost is reserved before it is made. If that does not fit, the turn ends as `stopped`. Models need `prices`.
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
  const refusals: Record<Exclude<Grant, number> | "unreachable", string> = {
    spent: `${per === "day" ? "Today's" : "This month's"} spending limit has been reached.`,
    busy: "Other replies that are under way may use up the spending limit. Try again when they are done.",
    unreachable: "The spending limit could not be checked. Try again in a moment.",
  };
  return (agent) => {
    agent.onBeforeRequest(
      async ({ requestId, kind, model, inputTokens, maxOutputTokens, thinkingTokens = 0, context }) => {
        const { name, prices } = model;
        if (!prices) return { refuse: `The model "${name}" has no \`prices\`, which spendCap needs.` };
        const cost = (outputTokens: number): number =>
          (inputTokens * Math.max(prices.input, prices.cacheWrite ?? 0) +
            (thinkingTokens + outputTokens) * prices.output) /
          1e6;
        const most = maxOutputTokens ?? Math.min(replyRoomOf(model), kind === "title" ? TITLE_OUTPUT_TOKENS : Infinity);
        const least = maxOutputTokens ?? Math.min(MIN_OUTPUT_TOKENS, most);
        const reservation = { requestId, per, capUsd, neededUsd: cost(least), wantedUsd: cost(most) };
        const grant = await reserve(ledger, payer(context), reservation, context);
        if (typeof grant === "string") return { refuse: refusals[grant] };
        return {
          maxOutputTokens: grant < cost(most) ? Math.max(least, ((grant - cost(0)) * 1e6) / prices.output) : most,
        };
      },
    );
    agent.onAfterRequest(({ requestId, usage, context }) =>
      inLedger(ledger, payer(context), (stub) => stub.settle(requestId, usage?.cost ?? 0)),
    );
  };
}

async function reserve(
  ledger: LedgerBinding,
  name: string,
  reservation: Omit<Reservation, "share">,
  context: Context,
): Promise<Grant | "unreachable"> {
  const ask = (share: number): Promise<Grant | "unreachable"> =>
    inLedger(ledger, name, (stub) => stub.reserve({ ...reservation, share })).catch((error: unknown) => {
      report("ledger_failed", { conversationId: context.conversationId, cause: describeCause(error) });
      return "unreachable";
    });
  for (const waitMs of WAITS_MS) {
    const grant = await ask(1);
    if (grant !== "busy") return grant;
    // Those that wait together do not all ask again together.
    await sleep(waitMs * (0.5 + Math.random()), context.signal);
  }
  return ask(LEAST_SHARE);
}

/**
 * What has been spent under a `spendCap` today, or this month.
 *
 * @example
 * const { usd } = await readSpend(env.LEDGER, { owner: "acme", user: userId, per: "month" });
 */
export async function readSpend(ledger: LedgerBinding, which: Spender & { per: SpendPeriod }): Promise<Spend> {
  checkBinding(ledger, "readSpend's `ledger`");
  checkPeriod(which.per);
  const { usd, reservedUsd } = await inLedger(ledger, nameOf(which), (stub) => stub.read(which.per));
  return { usd, reservedUsd };
}

function checkPeriod(per: string): void {
  if (per !== "day" && per !== "month") throw new TurnlogError("misconfigured", '`per` must be "day" or "month".');
}

/** JSON keeps the parts apart, so no key names another's ledger. */
function nameOf(spender: Spender): string {
  if (!("key" in spender)) return JSON.stringify([spender.owner, spender.user ?? spender.owner]);
  if (typeof spender.key !== "string") throw new TurnlogError("misconfigured", "spendCap's `key` must give a string.");
  return JSON.stringify([checkId("key", spender.key, MAX_OWNER_CHARS)]);
}

function inLedger<T>(ledger: LedgerBinding, name: string, ask: (stub: LedgerStub) => Promise<T>): Promise<T> {
  return inTime(callObject(ledger, name, ask), LEDGER_TIMEOUT_MS, "The ledger");
}
