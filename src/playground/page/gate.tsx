// What stands before the playground: the token prompt, and the worker's word on what is not configured.
import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { ClientError, createClient } from "turnlog/client";
import { Workspace } from "./workspace.tsx";

type Credentials = { token: string; user: string };

/** The token makes an admin, so it is kept for this tab only. */
const KEY = "turnlog.credentials";

export function Gate(): VNode | null {
  const [credentials, setCredentials] = useState<Credentials | null>(() =>
    JSON.parse(sessionStorage.getItem(KEY) ?? "null"),
  );
  const [outcome, setOutcome] = useState<"open" | Error>();
  const client = useMemo(() => createClient({ headers: headersOf(credentials) }), [credentials]);
  useEffect(() => {
    client.list({ limit: 1 }).then(() => {
      if (credentials) sessionStorage.setItem(KEY, JSON.stringify(credentials));
      setOutcome("open");
    }, setOutcome);
  }, [client]);

  function signOut(): void {
    sessionStorage.removeItem(KEY);
    location.replace("/");
  }

  if (outcome === undefined) return null;
  if (outcome === "open") return <Workspace client={client} user={credentials?.user} onSignOut={signOut} />;
  const code = outcome instanceof ClientError ? outcome.code : undefined;
  return (
    <main class="gate">
      <img src="/icon.svg" alt="" width={44} height={44} />
      {code === "unauthorized" || code === "invalid_request" ? (
        <SignIn refusal={credentials && outcome.message} onSubmit={setCredentials} />
      ) : (
        <>
          <h1>{code === "not_configured" ? "This worker is not configured yet" : "The worker did not answer"}</h1>
          <p role="alert">{outcome.message}</p>
          <button type="button" class="primary" onClick={() => location.reload()}>
            Try again
          </button>
        </>
      )}
    </main>
  );
}

function headersOf(credentials: Credentials | null): Record<string, string> {
  return credentials ? { Authorization: `Bearer ${credentials.token}`, "X-User-Id": credentials.user } : {};
}

function SignIn({ refusal, onSubmit }: { refusal: string | null; onSubmit(given: Credentials): void }): VNode {
  // A header can hold nothing else.
  const ascii = { required: true, pattern: "[ -~]+", title: "ASCII characters only" };
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        const form = new FormData(event.currentTarget);
        onSubmit({ token: `${form.get("token")}`.trim(), user: `${form.get("user")}`.trim() });
      }}
    >
      <h1>Open the playground</h1>
      <p>
        Enter this worker's <code>API_TOKEN</code>. It is kept in this tab only.
      </p>
      <label>
        API token <input name="token" type="password" autocomplete="off" {...ascii} />
      </label>
      <label>
        User id <input name="user" defaultValue="playground" autocapitalize="off" {...ascii} />
      </label>
      {refusal && (
        <p role="alert" class="notice bad">
          {refusal}
        </p>
      )}
      <button type="submit" class="primary">
        Continue
      </button>
    </form>
  );
}
