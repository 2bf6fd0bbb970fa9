// OAuth as a connection to an MCP server uses it: the token for each request, and the wait for a sign-in.

import {
  type AuthProvider,
  computeScopeUnion,
  extractWWWAuthenticateParams,
  InsufficientScopeError,
  SdkHttpError,
} from "@modelcontextprotocol/client";
import { report, TurnlogError } from "../../common/error.ts";
import { digest, type Json } from "../../common/json.ts";
import { SIGN_IN_PATHS } from "../../common/sign-in.ts";
import { internalsOf } from "../../kernel/calls/internals.ts";
import type { ToolContext } from "../../kernel/definition/context.ts";
import { ToolError } from "../../kernel/definition/tool.ts";
import { keysInPath } from "../secrets.ts";
import type { CredentialsApi, Need } from "./credentials.ts";
import { describeFailure, type Fetch } from "./fetch.ts";
import { formatLink, keyOf } from "./link.ts";
import { addressOf, DEFAULT_TIMEOUT_MS, type McpOAuth } from "./options.ts";
import { type ProtectedServer, prepareSignIn } from "./prepare.ts";

/** A server may name its scopes one at a time, or never be satisfied. */
const MAX_SIGN_INS_PER_REQUEST = 3;
/** How many of the latest access tokens are remembered, to be removed from errors. */
const MAX_REMEMBERED_TOKENS = 8;

/** How a server has refused a request. */
interface Challenge {
  scope: string | undefined;
  resourceMetadataUrl: URL | undefined;
  /** The token was good, but lacks a scope. */
  isStepUp: boolean;
  /** The access token that was sent. */
  token: string | undefined;
}

/** Thrown through the official client when only the user can get a request accepted. */
class SignInNeeded extends Error {
  readonly challenge: Challenge;

  constructor(challenge: Challenge) {
    super("The server needs a sign-in.");
    this.challenge = challenge;
  }
}

/**
 * One try at a request: its value, or else the sign-in to wait for. With neither, the user has just signed in. `host` is
 * recorded because the handler has to ask in the same words when it runs again, also after a deploy has changed the address.
 */
type Attempt<Value> = { isDone: true; value: Value } | { isDone: false; signInId: string | null; host?: string };

/** One user's access to one server. */
export class Authorization {
  readonly #server: ProtectedServer;
  readonly #oauth: McpOAuth;
  readonly #userId: string;
  /** The sign-in that each recent access token came from. */
  readonly #signInIds = new Map<string, string>();
  #latestChallenge: Challenge | undefined;

  constructor(server: ProtectedServer, oauth: McpOAuth, userId: string) {
    this.#server = server;
    this.#oauth = oauth;
    this.#userId = userId;
  }

  /** The access tokens that were sent lately. */
  get secrets(): string[] {
    return [...this.#signInIds.keys()];
  }

  /** The options with which the official client's transport sends the user's token, and renews it after a 401. */
  transportOptions(send: Fetch): { authProvider: AuthProvider; fetch: Fetch } {
    // The transport does not say which token was refused, and several requests may be in flight.
    const challenges = new WeakMap<Response, Challenge>();
    return {
      fetch: async (url, init) => {
        const token = new Headers(init?.headers).get("Authorization")?.replace(/^Bearer /, "");
        const response = await send(url, init);
        if (response.status === 401 || response.status === 403) {
          const { scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response);
          this.#latestChallenge = { scope, resourceMetadataUrl, isStepUp: response.status === 403, token };
          challenges.set(response, this.#latestChallenge);
        }
        return response;
      },
      authProvider: {
        token: () => this.#token(),
        onUnauthorized: async ({ response }) => {
          const challenge = challenges.get(response) ?? this.#latestChallenge;
          if (await this.#token(challenge?.token)) return;
          await response.body?.cancel();
          if (challenge) throw new SignInNeeded(challenge);
        },
      },
    };
  }

  /** Whether the server refused a request that a sign-in may get accepted. Such a request has not run. */
  needsSignIn(error: unknown): boolean {
    return this.#challengeOf(error) !== undefined;
  }

  /**
   * Runs `work` as a recorded step of the call, under `key`. If the server needs a sign-in, the call waits for one, and
   * then `work` runs again.
   */
  async withSignIn<Value extends Json>(context: ToolContext, key: string, work: () => Promise<Value>): Promise<Value> {
    const { record, signIn } = internalsOf(context);
    const { owner, conversationId } = context;
    for (let round = 0; ; round++) {
      const attempt = await record(`${key}:attempt:${round}`, () => this.#attempt(work, round));
      if (attempt.isDone) return attempt.value;
      const { signInId, host = this.#server.url.host } = attempt;
      if (signInId === null) continue;
      await signIn({
        message: `Sign in to ${host}.`,
        url: async (toolCallId) => {
          await this.#reach((credentials) => credentials.wait(signInId, { owner, conversationId, toolCallId }));
          const link = formatLink({ userKey: await keyOf(this.#userId), signInId });
          return addressOf(this.#oauth, `${SIGN_IN_PATHS.link}/${link}`);
        },
      });
    }
  }

  async #attempt<Value>(work: () => Promise<Value>, round: number): Promise<Attempt<Value>> {
    try {
      return { isDone: true, value: await work() };
    } catch (error) {
      const challenge = this.#challengeOf(error);
      if (!challenge) throw error;
      const { host } = this.#server.url;
      if (round < MAX_SIGN_INS_PER_REQUEST) return { isDone: false, signInId: await this.#begin(challenge), host };
      throw new ToolError(`${host} still refuses access after the user signed in. The call was not run.`);
    }
  }

  #challengeOf(error: unknown): Challenge | undefined {
    if (error instanceof SignInNeeded) return error.challenge;
    const latest = this.#latestChallenge;
    if (error instanceof InsufficientScopeError) {
      const { requiredScope: scope, resourceMetadataUrl } = error;
      return { scope, resourceMetadataUrl, isStepUp: true, token: latest?.token };
    }
    // The server has refused a renewed token too.
    return error instanceof SdkHttpError && error.status === 401 ? latest : undefined;
  }

  /** Returns the id of the sign-in to wait for, or `null` if the user has signed in since the server refused. */
  async #begin({ scope: challenged, resourceMetadataUrl, isStepUp, token }: Challenge): Promise<string | null> {
    const { url, prefix } = this.#server;
    const oauth = this.#oauth;
    const need: Need = {
      server: { id: await keyOf(url.href), origin: url.origin, name: prefix.replace(/[_-]$/, "") || undefined },
      settings: await digest([oauth.url, oauth.client?.id, oauth.clientMetadataUrl, oauth.scope].map(String)),
      scope: computeScopeUnion(challenged, oauth.scope),
      timeoutMs: oauth.timeoutMs ?? DEFAULT_TIMEOUT_MS,
      refusedSignInId: this.#signInIds.get(token ?? ""),
    };
    let begun = await this.#reach((credentials) => credentials.begin(need));
    if (begun.status === "none") {
      // After a 401 the authorization server may have forgotten the client, so only a step-up keeps the registration.
      const { registration, scope: granted } = isStepUp ? begun : {};
      const scope = computeScopeUnion(granted, need.scope);
      const prepared = await prepareSignIn(this.#server, oauth, { scope, resourceMetadataUrl, registration }).catch(
        (error: unknown) => {
          const cause = describeFailure(error, [oauth.client?.secret, ...this.secrets, ...keysInPath(url)]);
          report("mcp_sign_in_failed", { server: url.origin, cause });
          throw new ToolError(
            `${url.host} needs a sign-in, which could not be started (${cause}). The call was not run.`,
          );
        },
      );
      begun = await this.#reach((credentials) => credentials.begin(need, prepared));
    }
    return begun.status === "begun" ? begun.signInId : null;
  }

  /** The token is read for each request, so that a sign-out or another conversation's refresh takes effect at once. */
  async #token(rejected?: string): Promise<string | undefined> {
    const request = { serverId: await keyOf(this.#server.url.href), rejected, client: this.#oauth.client };
    const granted = await this.#reach((credentials) => credentials.token(request));
    if (granted) this.#signInIds.set(granted.accessToken, granted.signInId);
    for (const old of this.secrets.slice(0, -MAX_REMEMBERED_TOKENS)) this.#signInIds.delete(old);
    return granted?.accessToken;
  }

  async #reach<T>(call: (credentials: CredentialsApi) => Promise<T>): Promise<T> {
    try {
      return await this.#oauth.reach(await keyOf(this.#userId), call);
    } catch (error) {
      throw error instanceof TurnlogError ? new ToolError(`${error.message} The call was not run.`) : error;
    }
  }
}
