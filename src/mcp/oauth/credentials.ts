// One user's credentials: their tokens, and their sign-ins that are under way. A Durable Object hosts this class, and
// so does `memoryOAuth`.

import { isStrictScopeSuperset } from "@modelcontextprotocol/client";
import { report, TurnlogError } from "../../common/error.ts";
import { canonicalText } from "../../common/json.ts";
import type { McpConnection } from "../../common/sign-in.ts";
import { type AnswerCall, Deliveries } from "./deliveries.ts";
import { describeFailure, type Fetch } from "./fetch.ts";
import { Grants, type TokenRequest } from "./grants.ts";
import { createSignInId } from "./link.ts";
import {
  assertReadable,
  type Callback,
  type Grant,
  type KeyValues,
  type Registration,
  type ServerName,
  type SignIn,
  Table,
  type WaitingCall,
} from "./rows.ts";
import { checkIssuer, exchange, isRefused } from "./tokens.ts";

/** What the credentials need of the place where they run. */
export interface CredentialsHost {
  storage: KeyValues;
  fetch: Fetch;
  answer: AnswerCall;
  /** Has `alarm` called at this time, or never. It is stored together with the writes before it. */
  setAlarm(time: number | undefined): void;
  /** Deletes the storage, which holds no row any more. */
  clear(): void;
}

/** A call's need for a sign-in. */
export interface Need {
  server: ServerName;
  /** A digest of the app's settings that end up in the address of the consent page. */
  settings: string;
  scope?: string;
  timeoutMs: number;
  /** The sign-in whose token the server refused, if a token was sent. */
  refusedSignInId?: string;
}

export type Prepared = Pick<SignIn, "registration" | "authorizationUrl" | "codeVerifier">;

export type Begun =
  | { status: "begun"; signInId: string }
  /** The user has signed in since the server refused the call. */
  | { status: "signedIn" }
  /** There is no sign-in to share. The current grant's registration and scopes come along, for a new one. */
  | { status: "none"; registration?: Registration; scope?: string };

/** What the app knows of the browser that came back from the authorization server. */
export interface Visit {
  browser: string;
  /** The request has the cookie of the browser that opened the link. */
  hasCookie: boolean;
  /** Whether the request is authenticated as the link's own user. It is `undefined` if `auth` gives no user. */
  isUser: boolean | undefined;
}

export type Outcome =
  | { status: "signedIn"; connection: McpConnection }
  | { status: "unconfirmed"; server: string }
  | { status: "unknown" | "otherBrowser" | "otherUser" }
  /** The message says so if the sign-in is still open, and the user can open its link again. */
  | { status: "failed"; message: string };

/** The methods that are called from outside the host. */
export type CredentialsApi = Omit<Credentials, "alarm">;

/** Calls the credentials of the user with this key. */
export type ReachCredentials = <T>(userKey: string, call: (credentials: CredentialsApi) => Promise<T>) => Promise<T>;

const MAX_SIGN_INS = 32;
const MAX_CALLS_PER_SIGN_IN = 500;
/** How many confirmed browsers, and how many held callbacks, a sign-in remembers. The oldest are dropped. */
const MAX_BROWSERS = 8;

export class Credentials {
  readonly #host: CredentialsHost;
  readonly #grants: Grants;
  readonly #signIns: Table<SignIn>;
  readonly #deliveries: Deliveries;

  constructor(host: CredentialsHost) {
    assertReadable(host.storage);
    this.#host = host;
    this.#grants = new Grants(host.storage, host.fetch);
    this.#signIns = new Table(host.storage, "sign-in");
    this.#deliveries = new Deliveries(host.storage, host.answer);
  }

  /** The access token for a server, or `undefined` if the user has to sign in. A refresh token never leaves here. */
  async token(request: TokenRequest): Promise<{ accessToken: string; signInId: string } | undefined> {
    const hadGrant = this.#grants.rows.get(request.serverId) !== undefined;
    const grant = await this.#grants.usable(request);
    if (hadGrant && !grant) this.#schedule();
    return grant && { accessToken: grant.tokens.access_token, signInId: grant.signInId };
  }

  /** Finds a sign-in that is under way and meets the need. If there is none, `prepared` begins one. */
  async begin(need: Need, prepared?: Prepared): Promise<Begun> {
    const { server, settings, scope } = need;
    const grant = this.#grants.rows.get(server.id);
    if (grant && grant.signInId !== need.refusedSignInId) return { status: "signedIn" };
    const all = this.#signIns.all();
    const shared = all.find(([, open]) => canShare(open, need));
    const fresh = prepared && {
      ...prepared,
      server,
      settings,
      neededScope: scope,
      sharedUntil: Date.now() + need.timeoutMs,
      expiresAt: 0,
      calls: [],
      confirmed: [],
      held: [],
    };
    const [signInId, signIn] = shared ?? [createSignInId(), fresh];
    if (shared ? shared[1].calls.length >= MAX_CALLS_PER_SIGN_IN : all.length >= MAX_SIGN_INS)
      throw new TurnlogError("queue_full", "Too many calls of this user are waiting for a sign-in.");
    if (!signIn) return { status: "none", registration: grant?.registration, scope: grant?.scope };
    this.#signIns.put(signInId, { ...signIn, expiresAt: Math.max(signIn.expiresAt, Date.now() + need.timeoutMs) });
    this.#schedule();
    return { status: "begun", signInId };
  }

  /** Has the call answered when the sign-in ends. If it has just ended, the call goes on and finds out how. */
  async wait(signInId: string, call: WaitingCall): Promise<void> {
    const signIn = this.#signIns.get(signInId);
    if (signIn) {
      const others = signIn.calls.filter((other) => canonicalText(other) !== canonicalText(call));
      this.#signIns.put(signInId, { ...signIn, calls: [...others, call] });
    } else {
      this.#deliveries.add(call, undefined);
      this.#schedule();
    }
  }

  /** Where a link leads. Only with `confirmed`, the browser of the link's own user, does this write anything. */
  async open(signInId: string, confirmed?: string): Promise<{ authorizationUrl: string; server: string } | undefined> {
    const signIn = this.#openSignIn(signInId);
    if (!signIn) return undefined;
    if (confirmed !== undefined && !signIn.confirmed.includes(confirmed))
      this.#signIns.put(signInId, { ...signIn, confirmed: [...signIn.confirmed, confirmed].slice(-MAX_BROWSERS) });
    return { authorizationUrl: signIn.authorizationUrl, server: signIn.server.origin };
  }

  /** Takes the authorization server's callback. Its code is exchanged only if the browser is known to be the user's. */
  async receive(signInId: string, { browser, hasCookie, isUser }: Visit, callback: Callback): Promise<Outcome> {
    const signIn = this.#openSignIn(signInId);
    if (!signIn) return { status: "unknown" };
    const isConfirmed = signIn.confirmed.includes(browser);
    if (!hasCookie && !(isUser && isConfirmed)) return { status: "otherBrowser" };
    if (isUser || isConfirmed) return this.#finish(signInId, signIn.server, callback);
    if (isUser === false) return { status: "otherUser" };
    // Whoever has the link can come this far, and must neither end the sign-in nor have a text passed to the model.
    if (!callback.code)
      return {
        status: "failed",
        message: sentence(signIn.server, "was not allowed. To try again, open the link again."),
      };
    const held = [...signIn.held.filter((entry) => entry.browser !== browser), { browser, callback }];
    this.#signIns.put(signInId, { ...signIn, held: held.slice(-MAX_BROWSERS) });
    return { status: "unconfirmed", server: signIn.server.origin };
  }

  /** The user says that a browser which has come back is theirs. */
  async confirm(browser: string): Promise<Outcome> {
    for (const [signInId, signIn] of this.#signIns.all()) {
      const entry = signIn.held.find((held) => held.browser === browser);
      if (entry && (await this.open(signInId, browser))) return this.#finish(signInId, signIn.server, entry.callback);
    }
    return { status: "unknown" };
  }

  async list(): Promise<McpConnection[]> {
    return this.#grants.rows.all().map(([, grant]) => connectionOf(grant));
  }

  /** Deletes and revokes a server's tokens, and ends the sign-ins to that server. */
  signOut(serverId: string): Promise<{ revoked: boolean }> {
    return this.#grants.inOrder(serverId, async () => {
      this.#end((signIn) => signIn.server.id === serverId, "was cancelled, because the user signed out.");
      const revoked = await this.#grants.remove(serverId);
      await this.#deliver();
      return { revoked };
    });
  }

  async erase(): Promise<void> {
    const rows = [...this.#grants.rows.all(), ...this.#signIns.all()];
    await Promise.all([...new Set(rows.map(([, { server }]) => server.id))].map((id) => this.signOut(id)));
  }

  async alarm(): Promise<void> {
    this.#end(({ expiresAt }) => expiresAt <= Date.now(), "expired before the user finished it.");
    await this.#deliver();
  }

  #openSignIn(signInId: string): SignIn | undefined {
    const signIn = this.#signIns.get(signInId);
    return signIn && signIn.expiresAt > Date.now() ? signIn : undefined;
  }

  async #finish(signInId: string, server: ServerName, callback: Callback): Promise<Outcome> {
    const outcome = await this.#grants.inOrder(server.id, () => this.#exchange(signInId, callback));
    await this.#deliver();
    return outcome;
  }

  async #exchange(signInId: string, callback: Callback): Promise<Outcome> {
    const signIn = this.#signIns.get(signInId);
    if (!signIn) return { status: "unknown" };
    const { server, registration } = signIn;
    const describe = (error: unknown): string =>
      describeFailure(error, [callback.code, signIn.codeVerifier, registration.client.client_secret]);
    const fail = (ending: string): Outcome => {
      this.#end((_, id) => id === signInId, ending);
      return { status: "failed", message: sentence(server, ending) };
    };
    try {
      checkIssuer(registration, callback);
    } catch {
      // The callback's own text is left out, because another server may have written it.
      report("mcp_sign_in_failed", { server: server.origin, cause: "The callback's `iss` is missing or wrong." });
      return fail("failed: the answer did not come from the expected authorization server.");
    }
    if (!callback.code) {
      const { error = "no code", description } = callback;
      const reason = describe(new Error(description ? `${error}: ${description}` : error));
      return fail(`${error === "access_denied" ? "was denied" : "failed"} (${reason}).`);
    }
    try {
      const grant = await exchange(this.#host.fetch, signInId, signIn, callback);
      this.#grants.rows.put(server.id, grant);
      // Calls that wait for other scopes go on too. Any that still lacks a scope asks again.
      this.#end((other) => other.server.id === server.id, undefined);
      return { status: "signedIn", connection: connectionOf(grant) };
    } catch (error) {
      const cause = describe(error);
      report("mcp_sign_in_failed", { server: server.origin, cause });
      // A code may have expired while it waited for its confirmation, or have been spent just before a restart.
      if (isRefused(error) && error.code !== "invalid_grant") return fail(`failed (${cause}).`);
      return { status: "failed", message: sentence(server, `did not finish (${cause}). Open the link again.`) };
    }
  }

  /** Ends the matching sign-ins. With `ending`, their calls fail with a sentence that ends so. */
  #end(matches: (signIn: SignIn, id: string) => boolean, ending: string | undefined): void {
    for (const [id, signIn] of this.#signIns.all()) {
      if (!matches(signIn, id)) continue;
      this.#signIns.delete(id);
      for (const call of signIn.calls) this.#deliveries.add(call, ending && sentence(signIn.server, ending));
    }
    this.#schedule();
  }

  async #deliver(): Promise<void> {
    await this.#deliveries.deliverDue();
    this.#schedule();
  }

  #schedule(): void {
    const times = [...this.#signIns.all().map(([, { expiresAt }]) => expiresAt), ...this.#deliveries.dueTimes];
    if (times.length === 0 && this.#grants.rows.all().length === 0) this.#host.clear();
    else this.#host.setAlarm(times.length > 0 ? Math.min(...times) : undefined);
  }
}

/**
 * A consent page that refuses the app tells the app nothing. So a sign-in is not shared after a deploy has changed the
 * settings, and the user's further tries do not keep it in use for ever.
 */
function canShare({ sharedUntil = 0, ...open }: SignIn, { server, settings, scope }: Need): boolean {
  const isSame = open.server.id === server.id && open.settings === settings;
  return isSame && sharedUntil > Date.now() && !isStrictScopeSuperset(scope, open.neededScope);
}

function sentence({ origin }: ServerName, ending: string): string {
  return `The sign-in to ${new URL(origin).host} ${ending}`;
}

function connectionOf({ server, scope, signedInAt }: Grant): McpConnection {
  return { id: server.id, server: server.origin, name: server.name, scope, signedInAt };
}
