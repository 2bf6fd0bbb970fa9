// What is shown before the playground opens: the token prompt, or the worker's message about a missing setting.
import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { type Client, ClientError, type ClientUser, createClient } from "turnlog/client";
import { createSignInClient, type SignInClient } from "turnlog/client/sign-in";
import { forgetDrafts, openDrafts } from "./chat/drafts.ts";
import { Problem } from "./controls.tsx";
import { LOGO, leaveConversation, SETTINGS } from "./document.ts";
import { formatError } from "./format.ts";
import { codeOf, SIGNED_OUT, useWindowEvent } from "./hooks.ts";
import { Workspace } from "./workspace.tsx";

type Credentials = { token: string; user: string };
type PageClient = Client & { signIns: SignInClient };
/** The result of checking `client`'s credentials against the worker. */
type AccessCheck = { client: PageClient; user?: ClientUser; error?: unknown };

/** A token may grant admin rights, so it is kept in `sessionStorage`, for this tab only. */
const STORAGE_KEY = `turnlog.credentials${SETTINGS.api ?? ""}`;

/** Two users of one team differ by id, and two teams may have users of the same id. */
const keyOf = ({ id, owner }: ClientUser): string => JSON.stringify([id, owner]);

function checkAccess(client: PageClient): Promise<AccessCheck> {
  return client.user().then(
    (user) => ({ client, user }),
    (error: unknown) => ({ client, error }),
  );
}

function headersOf(credentials: Credentials | null): Record<string, string> {
  // The browser adds its cookies by itself.
  if (!credentials) return {};
  const { token, user } = credentials;
  const { header = "Authorization" } = SETTINGS;
  return { [header]: /^authorization$/i.test(header) ? `Bearer ${token}` : token, "X-User-Id": user };
}

export function Gate(): VNode {
  const [credentials, setCredentials] = useState<Credentials | null>(() =>
    JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null"),
  );
  /** Each "Try again" makes a new client, and so asks the worker again. */
  const [tries, setTries] = useState(0);
  /** How many tokens have been entered since the last valid one. */
  const [typed, setTyped] = useState(0);
  const [access, setAccess] = useState<AccessCheck>();
  const client = useMemo<PageClient>(() => {
    const options = { url: SETTINGS.api, headers: headersOf(credentials) };
    return { ...createClient(options), signIns: createSignInClient(options) };
  }, [credentials, tries]);
  const isChecking = access?.client !== client;
  useEffect(() => {
    let isCurrent = true;
    void checkAccess(client).then((value) => {
      if (!isCurrent) return;
      admit(value);
      if (value.error) return;
      setTyped(0);
      if (credentials) sessionStorage.setItem(STORAGE_KEY, JSON.stringify(credentials));
    });
    return () => {
      isCurrent = false;
    };
  }, [client]);
  useWindowEvent(SIGNED_OUT, () => setAccess({ client, error: new ClientError("unauthorized", "", 401) }));
  // Another tab may have signed in as someone else, and so changed the cookie.
  useWindowEvent("focus", async () => {
    if (credentials || !access?.user) return;
    const { user } = await checkAccess(client);
    if (user) admit({ client, user });
  });

  function admit(checked: AccessCheck): void {
    if (checked.user) openDrafts(checked.client, keyOf(checked.user));
    setAccess(checked);
  }

  function signOut(): void {
    sessionStorage.removeItem(STORAGE_KEY);
    forgetDrafts();
    leaveConversation();
    location.reload();
  }

  function signIn(value: Credentials): void {
    setCredentials(value);
    setTyped(typed + 1);
  }

  if (access?.user) {
    const { client: admitted, user } = access;
    return (
      <Workspace
        key={keyOf(user)}
        client={admitted}
        signIns={admitted.signIns}
        user={user}
        onSignOut={credentials ? signOut : undefined}
      />
    );
  }
  const code = codeOf(access?.error);
  return (
    <main class={access ? "gate" : "gate late"}>
      <img src={LOGO} alt="" width={44} height={44} />
      {code === "unauthorized" || code === "invalid_request" ? (
        <SignIn
          user={credentials?.user ?? "playground"}
          error={credentials && !isChecking ? signInErrorOf(code, typed) : undefined}
          onSubmit={signIn}
        />
      ) : isChecking ? (
        <p role="status">Waiting for the worker…</p>
      ) : (
        <>
          <h1>{code === "not_configured" ? "This worker is not configured yet" : "The worker did not answer"}</h1>
          <p role="alert">
            {access.error instanceof ClientError && access.error.status === 404
              ? `There is no agent at ${SETTINGS.api || "/"}. Give playground() the path of createApp as "api".`
              : formatError(access.error)}
          </p>
          <button type="button" class="primary" onClick={() => setTries(tries + 1)}>
            Try again
          </button>
        </>
      )}
    </main>
  );
}

function signInErrorOf(code: string, typed: number): string {
  if (code === "invalid_request") return "The worker does not take that user id. Try a shorter, plainer one.";
  if (typed === 0) return "Your token is no longer valid. Enter the current one.";
  return typed === 1 ? "That token is not valid." : `That token is not valid either (attempt ${typed}).`;
}

function SignIn(props: { user: string; error?: string; onSubmit(value: Credentials): void }): VNode {
  // An HTTP header can hold only ASCII.
  const ascii = { required: true, pattern: "[ -~]+", title: "ASCII characters only" };
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        const form = new FormData(event.currentTarget);
        const token = `${form.get("token")}`.trim().replace(/^bearer\s+/i, "");
        props.onSubmit({ token, user: `${form.get("user")}`.trim() });
      }}
    >
      <h1>Open the playground</h1>
      <p>
        Enter this worker's API token, or a JWT. It is kept in this tab only. If your app signs in with a cookie, sign
        in there and reload.
      </p>
      <label>
        API token <input name="token" type="password" autocomplete="off" {...ascii} />
      </label>
      <label>
        User id <input name="user" defaultValue={props.user} autocapitalize="off" {...ascii} />
        <small>Whose conversations to open. A JWT names its own user.</small>
      </label>
      <Problem text={props.error} />
      <button type="submit" class="primary">
        Continue
      </button>
    </form>
  );
}
