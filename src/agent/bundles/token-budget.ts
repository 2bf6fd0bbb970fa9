import * as z from "zod";
import { store } from "../../definition/store.ts";
import type { Bundle } from "../agent.ts";

/** What `tokenBudget` takes. */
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

/**
 * Stops a conversation's turns once it has used `maxTokens`. Failed and cancelled requests count. The request that
 * crosses the line is finished, so set `maxOutputTokens` to bound the excess.
 *
 * @example
 * agent.use(tokenBudget({ maxTokens: 200_000 }));
 */
export function tokenBudget(options: TokenBudgetOptions): Bundle {
  const { maxTokens, name = "token-budget", detail = "This conversation has used its token budget." } = options;
  const spent = store({ name, schema: Spent, initial: { used: 0 }, public: options.public });
  return (agent) => {
    agent.addStore(spent);
    agent.onBeforeModelInvocation(({ context }) => {
      if (context.getStore(spent).get().used >= maxTokens) context.stopSync(detail);
    });
    agent.onAfterModelInvocation(({ context, usage }) => {
      context.getStore(spent).update(({ used }) => ({ used: used + usage.inputTokens + usage.outputTokens }));
    });
  };
}
