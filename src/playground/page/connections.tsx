// The MCP servers that the user is signed in to. An app without sign-ins shows nothing of this.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { ClientError } from "turnlog/client";
import type { McpConnection, SignInClient } from "turnlog/client/sign-in";
import { Dialog, oncePerClick, Problem } from "./controls.tsx";
import { formatTime } from "./format.ts";
import { useAttempt, useLoaded } from "./hooks.ts";

/** Only `createAppWithSignIn` has the route. After an outage nothing is known, so the button is offered. */
function hasSignIns(signIns: SignInClient): Promise<boolean> {
  return signIns.list().then(Array.isArray, (error) => error instanceof ClientError && error.status >= 500);
}

export function Connections({ signIns }: { signIns: SignInClient }): VNode | null {
  const { value: isOffered } = useLoaded(() => hasSignIns(signIns), [signIns]);
  const [isOpen, setIsOpen] = useState(false);
  if (!isOffered) return null;
  return (
    <>
      <button type="button" class="quiet" aria-haspopup="dialog" onClick={() => setIsOpen(true)}>
        Connections
      </button>
      {isOpen && <ConnectionsDialog signIns={signIns} onClose={() => setIsOpen(false)} />}
    </>
  );
}

function ConnectionsDialog({ signIns, onClose }: { signIns: SignInClient; onClose(): void }): VNode {
  const { value: connections, problem, reload, update } = useLoaded(signIns.list, [signIns]);
  const [failure, attempt] = useAttempt();
  const [notice, setNotice] = useState<string>();

  const signOut = ({ id, server }: McpConnection): unknown =>
    attempt(async () => {
      const { revoked } = await signIns.signOut(id);
      update((old) => old.filter((each) => each.id !== id));
      const warning = " The server did not confirm that it has revoked the access, so check your account there.";
      setNotice(`You are signed out of ${server}.${revoked ? "" : warning}`);
    });

  return (
    <Dialog title="Connections" onClose={onClose}>
      <div class="connections">
        {connections?.map((connection) => {
          const { id, name, server, scope, signedInAt } = connection;
          return (
            <section key={id} aria-label={name ?? server}>
              <p>
                <b>{name ?? server}</b>
                <small>{[name && server, scope, `since ${formatTime(signedInAt)}`].filter(Boolean).join(" · ")}</small>
              </p>
              <button type="button" onClick={oncePerClick(() => signOut(connection))}>
                Sign out
              </button>
            </section>
          );
        })}
        <div aria-live="polite">{notice}</div>
        {connections?.length === 0 && <p>You are not signed in to any server. A tool asks when it needs a sign-in.</p>}
        <Problem text={problem} onRetry={reload} {...failure} />
      </div>
    </Dialog>
  );
}
