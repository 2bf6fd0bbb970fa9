// OAuth for tests: each user's credentials in this process, and a stand-in for the browser.

import type { Verbs } from "../../agent/verbs.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import type { McpConnection } from "../../common/sign-in.ts";
import { confirmWindow, connectionOrThrow } from "./connections.ts";
import { Credentials, type ReachCredentials } from "./credentials.ts";
import { answerCall } from "./deliveries.ts";
import type { Fetch } from "./fetch.ts";
import { callbackOf, createCode, linkIsGone, withState } from "./link.ts";
import { createOAuth, type McpOAuth, type OAuthSettings } from "./options.ts";
import type { KeyValues } from "./rows.ts";

/** The options of `memoryOAuth`. */
export interface MemoryOAuthOptions extends Partial<OAuthSettings> {
  /** Gives the test's conversation of this id, so that its waiting calls can be answered. */
  conversation(id: string, owner: string): Pick<Verbs, "as">;
  /** Replaces the global `fetch` for every request to the authorization server. */
  fetch?: Fetch;
}

/** What `memoryOAuth` returns. */
export interface MemoryOAuth extends McpOAuth {
  /**
   * Does what the user's browser would do with a pending call's `url`, and resolves when the waiting calls have been
   * answered. It throws if the sign-in fails. `visit` gets the authorization server's address, and returns the address
   * that the browser is sent back to. By default, the authorization server has to redirect there at once.
   */
  signIn(url: string, userId: string, visit?: (authorizationUrl: string) => Promise<string>): Promise<McpConnection>;
  /** Ends the sign-ins that have expired. Call it after `advanceTime`. */
  expire(): Promise<void>;
}

/**
 * OAuth in memory, for `testConversation`. Create it outside the function that makes the agent, so that the tokens
 * outlive `restart()`.
 *
 * @example
 * const oauth = memoryOAuth({ conversation: (id) => chat.conversation(id) });
 * const chat = testConversation(() => new Agent({ model }).use(mcp({ url, oauth })));
 * const { pendingCalls } = await chat.userMessage("What is in my tracker?");
 * await oauth.signIn(pendingCalls[0].url, "test-user");
 */
export function memoryOAuth({ conversation, fetch: given, ...settings }: MemoryOAuthOptions): MemoryOAuth {
  if (typeof conversation !== "function")
    throw new TurnlogError("misconfigured", "memoryOAuth needs `conversation`, such as (id) => chat.conversation(id).");
  const send: Fetch = given ?? ((url, init) => fetch(url, init));
  const byUser = new Map<string, Credentials>();
  const reach: ReachCredentials = async (userKey, call) => {
    const credentials = byUser.get(userKey) ?? createCredentials(send, conversation);
    byUser.set(userKey, credentials);
    return clone(await call(credentials));
  };
  const followRedirect = async (url: string): Promise<string> => {
    const response = await send(url, { redirect: "manual" });
    await response.body?.cancel();
    const location = response.headers.get("Location");
    if (location === null) throw new Error(`The authorization server answered ${response.status}, with no redirect.`);
    return location;
  };
  return {
    ...createOAuth({ url: "http://localhost", ...settings }, reach),
    fetch: send,
    async signIn(url, userId, visit = followRedirect) {
      const { authorizationUrl, ...state } = await confirmWindow(reach, userId, url, createCode());
      const callback = callbackOf(new URL(await visit(withState(authorizationUrl, state))));
      const outcome = await reach(state.userKey, (credentials) =>
        credentials.receive(state.signInId, { browser: state.browser, hasCookie: true, isUser: true }, callback),
      );
      if (outcome.status === "unknown") throw linkIsGone();
      return connectionOrThrow(outcome);
    },
    async expire() {
      await Promise.all([...byUser.values()].map((credentials) => credentials.alarm()));
    },
  };
}

function createCredentials(send: Fetch, conversation: MemoryOAuthOptions["conversation"]): Credentials {
  const rows = new Map<string, string>();
  const storage: KeyValues = {
    get: (key) => rows.get(key),
    put: (key, value) => void rows.set(key, value),
    delete: (key) => rows.delete(key),
    list: ({ prefix }) => [...rows].filter(([key]) => key.startsWith(prefix)),
  };
  let timer: ReturnType<typeof setTimeout> | undefined;
  const setAlarm = (time: number | undefined): void => {
    if (timer !== undefined) clearTimeout(timer);
    timer = time === undefined ? undefined : setTimeout(() => credentials.alarm(), Math.max(0, time - Date.now()));
    // A sign-in that nobody finishes is no reason for a process to stay.
    Object(timer).unref?.();
  };
  const credentials = new Credentials({
    storage,
    fetch: send,
    // A test's conversation may act as a user, and only the server can say that a user has signed in.
    answer: (call, error) =>
      answerCall(conversation(call.conversationId, call.owner).as({ id: call.owner, admin: true }), call, error),
    setAlarm,
    clear() {
      rows.clear();
      setAlarm(undefined);
    },
  });
  return credentials;
}
