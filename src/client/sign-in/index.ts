// Sign-ins to MCP servers, for a page. It is apart from the client, so that a page without sign-ins does not load it.

import { type McpConnection, SIGN_IN_PATHS, WINDOW_PARAMETER } from "../../common/sign-in.ts";
import { ClientError, type ClientOptions, call, segment } from "../http.ts";

export type { McpConnection };

/** One user's sign-ins to MCP servers. A request that fails rejects with a `ClientError`. */
export interface SignInClient {
  /**
   * Opens a window for a pending call of the kind `signIn`. Call it directly from a click, or the browser blocks the
   * window and the promise rejects with the code `window_blocked`. The call goes on by itself once the user has signed
   * in.
   *
   * The promise resolves as soon as the window leaves for the authorization server. `confirmed` is false if the window
   * was closed before that or could not reach this page. In the second case it ends by showing a code for `confirm`.
   */
  signIn(call: { url?: string }): Promise<{ confirmed: boolean }>;
  /** Finishes a sign-in with the code that its last page has shown. A wrong code rejects with `not_found`. */
  confirm(code: string): Promise<McpConnection>;
  /** The servers that the user is signed in to. */
  list(): Promise<McpConnection[]>;
  /** Deletes the tokens of one connection. `revoked` says whether the authorization server has revoked them too. */
  signOut(id: string): Promise<{ revoked: boolean }>;
  /** Signs the user out of every server. */
  erase(): Promise<void>;
}

// The DOM's types are declared here, because a Worker's types lack them.
interface OpenedWindow {
  readonly closed: boolean;
  postMessage(message: unknown, origin: string): void;
}
type Listener = (event: { source: unknown; origin: string; data?: { code?: unknown } }) => void;
declare const window: {
  open(url: string): OpenedWindow | null;
  addEventListener(type: "message", listener: Listener): void;
  removeEventListener(type: "message", listener: Listener): void;
};

/** No event says that a window was closed. */
const CLOSED_POLL_MS = 250;

/**
 * A client for the sign-ins of an app that `createAppWithSignIn` made. It takes the options of `createClient`.
 *
 * @example
 * const { signIn } = createSignInClient({ url, headers });
 * for (const call of view.pendingCalls) if (call.url) button.onclick = () => signIn(call);
 */
export function createSignInClient(options: ClientOptions = {}): SignInClient {
  const root = SIGN_IN_PATHS.connections;
  return {
    async signIn({ url }) {
      if (!url) throw new ClientError("forbidden", "Only the user whose call it is can sign in.", 403);
      const { origin, pathname } = new URL(url);
      const opened = window.open(`${url}?${WINDOW_PARAMETER}`);
      if (!opened) throw new ClientError("window_blocked", "The browser blocked the sign-in window. Allow pop-ups.");
      const code = await codeFrom(opened, origin);
      if (code === undefined) return { confirmed: false };
      const link = pathname.slice(pathname.lastIndexOf("/"));
      await call(options, link, { root: SIGN_IN_PATHS.link, method: "POST", body: { code } }).catch((error) => {
        opened.postMessage("refused", origin);
        throw error;
      });
      opened.postMessage("confirmed", origin);
      return { confirmed: true };
    },
    // A code works once, so a retry would report a success as a wrong code.
    confirm: (code) => call(options, "", { root, method: "POST", body: { code }, once: true }),
    list: async () => (await call<{ connections: McpConnection[] }>(options, "", { root })).connections,
    signOut: async (id) => call(options, segment(id), { root, method: "DELETE" }),
    async erase() {
      await call(options, "", { root, method: "DELETE" });
    },
  };
}

/** Waits for the confirmation code that the window sends. Gives nothing if the window is closed first. */
function codeFrom(opened: OpenedWindow, origin: string): Promise<string | undefined> {
  return new Promise((resolve) => {
    const finish = (code?: string): void => {
      clearInterval(timer);
      window.removeEventListener("message", listener);
      resolve(code);
    };
    const listener: Listener = (event) => {
      const code = event.source === opened && event.origin === origin && event.data?.code;
      if (typeof code === "string") finish(code);
    };
    const timer = setInterval(() => opened.closed && finish(), CLOSED_POLL_MS);
    window.addEventListener("message", listener);
  });
}
