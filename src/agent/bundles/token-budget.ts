import * as z from "zod";
import type { Context } from "../../kernel/definition/context.ts";
import { type Store, store } from "../../kernel/definition/store.ts";
import type { Usage } from "../../kernel/events/values.ts";
import { type Runtime, runtimeOf } from "../../kernel/runtime.ts";
import { memoize } from "../../models/memoize.ts";
import type { Bundle } from "../agent.ts";
import { RequestsUnderWay } from "./requests-under-way.ts";

/** The options of `tokenBudget`. */
export interface TokenBudgetOptions {
  /** Input and output tokens that one conversation may use. */
  maxTokens: number;
  /** The store that counts them, as `{ used }`. Write it to grant more. Default: `token-budget`. */
  name?: string;
  /** Lets clients read the store. */
  public?: boolean;
  /** The `detail` of a turn that the budget stops. */
  detail?: string;
}

const Spent = z.object({ used: z.number() });

/** How soon a request that has to wait for others is checked again. */
const RETRY_MS = 200;

const tokensIn = ({ inputTokens, outputTokens }: Usage): number => inputTokens + outputTokens;

/**
 * Stops a conversation's turns once it has used `maxTokens`. Every request counts: failed, cancelled and interrupted
 * ones, summaries, and those of sub-agents. The request that passes the limit is allowed to finish, so set
 * `maxOutputTokens` to bound the excess. Near the limit, parallel requests wait for each other.
 *
 * @example
 * agent.use(tokenBudget({ maxTokens: 200_000 }));
 */
export function tokenBudget(options: TokenBudgetOptions): Bundle {
  const { maxTokens, name = "token-budget", detail = "This conversation has used its token budget." } = options;
  const spent = store({ name, schema: Spent, initial: { used: 0 }, public: options.public });
  // How many of the conversation's total tokens are included in `used`. The rest, such as summaries, have not passed
  // `onAfterModelInvocation`, and are added at the next check.
  const counted: Store<number | null> = { name: `${name}:counted`, initial: null };
  const count = (context: Context, tokens: number): void => {
    context.getStore(spent).update(({ used }) => ({ used: used + tokens }));
    context.getStore(counted).update((total) => (total ?? 0) + tokens);
  };
  // Tokens that a conversation used before the budget was added do not count.
  const begin = ({ context }: { context: Context }): void => {
    const known = context.getStore(counted);
    if (known.get() === null) known.update((total) => total ?? tokensIn(context.usage));
  };
  const uncountedIn = (context: Context): number => {
    const total = tokensIn(context.usage);
    return total - (context.getStore(counted).get() ?? total);
  };
  const tokensLeft = (context: Context): number =>
    maxTokens - context.getStore(spent).get().used - uncountedIn(context);
  const catchUp = (context: Context): void => {
    begin({ context });
    const uncounted = uncountedIn(context);
    if (uncounted !== 0) count(context, uncounted);
  };
  const check = ({ context }: { context: Context }): void => {
    catchUp(context);
    if (tokensLeft(context) <= 0) context.stopSync(detail);
  };
  const underWayIn = memoize((_log: Runtime["log"]) => new RequestsUnderWay());
  return (agent) => {
    agent.addStore(spent);
    agent.addStore(counted);
    agent.onUserMessage(begin);
    agent.onBeforeStep(check);
    agent.onBeforeRequest(({ context, ...request }) => {
      // A tool's request does not write the count, because parallel tools would each count the same tokens.
      if (request.child || request.kind === "reply") catchUp(context);
      else begin({ context });
      const left = tokensLeft(context);
      if (left <= 0) return { refuse: detail };
      const runtime = runtimeOf(context);
      return underWayIn(runtime.log).admit(runtime, request, left) ? undefined : { waitMs: RETRY_MS };
    });
    agent.onAfterModelInvocation(({ context, usage }) => count(context, tokensIn(usage)));
  };
}
