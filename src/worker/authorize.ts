// Calls the app's `authorize` function to decide what a user may do.

import { isThenable, type MaybePromise, sleep, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import type { HttpLimits } from "../common/limits.ts";
import { isChildId } from "../features/sub-agents/children.ts";
import type { ErrorInfo, User } from "../kernel/events/values.ts";
import type { RootOp } from "../protocols/native/ops.ts";
import { type Access, notAllowed, type RemoteConversation } from "../protocols/route.ts";
import type { AppContext } from "./auth.ts";

/**
 * Decides whether a user may perform an action on one of their owner's conversations. Returning `false` or throwing
 * refuses it with 403, and returning `undefined` applies the default rules. Returning `true` also lets a member erase a
 * conversation that someone else started, but never grants admin rights.
 *
 * @example
 * const authorize: Authorize<Env> = (user, { action }) =>
 *   user.claims?.role === "viewer" ? ["list", "read"].includes(action) : undefined;
 */
export type Authorize<Env extends object> = (
  user: User,
  access: Access,
  c: AppContext<Env>,
) => MaybePromise<boolean | undefined> | MaybePromise<void>;

/** The delays between lookups of a sub-agent, whose id a client can learn just before its conversation exists. */
const CHILD_WAITS_MS = [0, 50, 200, 750, 2_000];

/** Applies `accessTimeoutMs` to the result of one of the app's functions. A synchronous result needs no timer. */
export function answerInTime<T>(
  option: string,
  answer: MaybePromise<T>,
  { accessTimeoutMs }: HttpLimits,
): MaybePromise<T> {
  if (!isThenable(answer)) return answer;
  return within(answer, accessTimeoutMs, () => {
    throw new TurnlogError("unavailable", `\`${option}\` did not answer within accessTimeoutMs (${accessTimeoutMs}).`);
  });
}

/** Applies the app's `authorize` function to one request. */
export class Authorizer {
  readonly #authorize: (access: Access) => unknown;
  readonly #remote: (conversationId: string) => RemoteConversation;
  readonly #limits: HttpLimits;

  constructor(
    authorize: (access: Access) => unknown,
    remote: (conversationId: string) => RemoteConversation,
    limits: HttpLimits,
  ) {
    this.#authorize = authorize;
    this.#remote = remote;
    this.#limits = limits;
  }

  /** Throws unless every access is allowed. Returns whether `authorize` explicitly returned `true` for all of them. */
  async require(needs: Access[]): Promise<boolean> {
    let isGranted = true;
    for (const access of needs) {
      const verdict = await this.#verdict(access);
      if (verdict instanceof TurnlogError) throw verdict;
      isGranted &&= verdict === true;
    }
    return isGranted;
  }

  /**
   * Checks one item of a list. A refusal returns `false`, but a failure of `authorize` throws, so that a partial list
   * is never mistaken for the whole list.
   */
  async allows(access: Access): Promise<boolean | undefined> {
    const verdict = await this.#verdict(access);
    return verdict instanceof TurnlogError ? false : verdict;
  }

  async #verdict(asked: Access): Promise<true | undefined | TurnlogError> {
    const access =
      asked.action !== "list" && isChildId(asked.conversationId)
        ? { ...asked, conversationId: await this.#rootOf(asked.conversationId) }
        : asked;
    try {
      const answer = await answerInTime("authorize", this.#authorize(access), this.#limits);
      // Any other value is a refusal, such as the `null` from a query that found no row.
      return answer === true || answer === undefined ? answer : notAllowed(access.action);
    } catch (error) {
      if (error instanceof TurnlogError && error.status < 500) return error;
      if (error instanceof TurnlogError) throw error;
      report("authorize_failed", { action: access.action, cause: describeCause(error) });
      throw notAllowed(access.action);
    }
  }

  async #rootOf(child: string): Promise<string> {
    const op: RootOp = { op: "root" };
    for (const waitMs of CHILD_WAITS_MS) {
      if (waitMs > 0) await sleep(waitMs);
      const { root, error } = await (await this.#remote(child).fetch(op)).json<{ root?: string; error?: ErrorInfo }>();
      if (error) throw new TurnlogError("unavailable", error.message);
      if (root !== undefined) return root;
    }
    throw new TurnlogError("not_found", "id: there is no such sub-agent.");
  }
}
