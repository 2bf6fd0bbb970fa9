import type { Context } from "hono";
import type { MaybePromise } from "../../common/async.ts";
import type { HttpLimits } from "../../common/limits.ts";
import type { User } from "../../events/values.ts";
import type { IndexBinding } from "../object/conversation-index.ts";
import type { ConversationBinding } from "../stub.ts";

/** Hono's context for a Worker with the bindings `Env`. */
export type AppContext<Env extends object> = Context<{ Bindings: Env }>;

/** Says who a request is from. Giving nothing refuses it with 401; a thrown `TurnlogError` refuses it in its own words. */
export type Auth<Env extends object> = (c: AppContext<Env>) => MaybePromise<User | undefined>;

/** What `createApp` takes. */
export interface AppOptions<Env extends object> {
  /** The binding of your `ConversationObject`. */
  binding: (env: Env) => ConversationBinding;
  /** Covers every route. See `tokenAuth` and `jwtAuth`. */
  auth: Auth<Env>;
  /** The binding of a `ConversationIndex`, for listing, renaming and erasing all. */
  index?: (env: Env) => IndexBinding;
  /** Asked before every request that can start a turn. A no gives 429. A rate-limit binding's answer fits as it is. */
  limit?: (c: AppContext<Env>, user: User) => MaybePromise<boolean | { success: boolean }>;
  /** The other origins whose pages may call the app, such as `https://app.example.com`. Default: none. */
  origins?: readonly string[] | ((env: Env) => readonly string[]);
  limits?: Partial<HttpLimits>;
}
