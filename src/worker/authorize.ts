// Asking the app's `authorize` what a user may do.

import { isThenable, type MaybePromise, sleep, within } from "../common/async.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import type { HttpLimits } from "../common/limits.ts";
import { isChildId } from "../features/sub-agents/status.ts";
import type { ErrorInfo, User } from "../kernel/events/values.ts";
import type { RootOp } from "../protocols/native/ops.ts";
import { type Access, notAllowed, type RemoteConversation } from "../protocols/route.ts";
import type { AppContext } from "./auth.ts";

/**
 * Says whether a user may do something to one of their owner's conversations. `false` or a throw refuses it with 403,
 * and giving nothing leaves the default. `true` lets a member erase what someone else began, but makes nobody an admin.
 *
 * @example
 * authorize: (user, { action }) => (user.claims?.role === "viewer" ? ["list", "read"].includes(action) : undefined)
 */
export type Authorize<Env extends object> = (
  user: User,
  access: Access,
  c: AppContext<Env>,
) => MaybePromise<boolean | undefined> | MaybePromise<void>;

/** A client can learn a sub-agent's id a moment before its conversation begins. */
const CHILD_WAITS_MS = [0, 50, 200, 750, 2_000];

/** An answer that is already there needs no timer. */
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

/** `authorize`, for one request. */
export class Authorizer {
  readonly #ask: (access: Access) => unknown;
  readonly #remote: (conversationId: string) => RemoteConversation;
  readonly #limits: HttpLimits;

  constructor(
    ask: (access: Access) => unknown,
    remote: (conversationId: string) => RemoteConversation,
    limits: HttpLimits,
  ) {
    this.#ask = ask;
    this.#remote = remote;
    this.#limits = limits;
  }

  /** Throws unless all is allowed. It tells whether `authorize` said so itself each time. */
  async require(needs: Access[]): Promise<boolean> {
    let isGranted = true;
    for (const access of needs) {
      const verdict = await this.#verdict(access);
      if (verdict instanceof TurnlogError) throw verdict;
      isGranted &&= verdict === true;
    }
    return isGranted;
  }

  /** For one of many. If `authorize` breaks, this throws too, so that a part is never taken for the whole. */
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
      const answer = await answerInTime("authorize", this.#ask(access), this.#limits);
      // Anything else refuses, such as the `null` of a query that found no row.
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
