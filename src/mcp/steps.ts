// A handler's requests to a server. Each is a recorded step, so it is not sent again when the handler runs again.

import type { Json } from "../common/json.ts";
import { internalsOf } from "../kernel/calls/internals.ts";
import type { ToolContext } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { MAY_HAVE_HAPPENED } from "../kernel/ending.ts";
import { type Connection, httpStatusOf, NotConnected } from "./connection.ts";

/** Runs `work` unless an earlier run of the handler has. If the server needs a sign-in, the call waits for that first. */
export function step<Value extends Json>(
  { authorization }: Connection,
  context: ToolContext,
  key: string,
  work: () => Promise<Value>,
): Promise<Value> {
  return authorization ? authorization.withSignIn(context, key, work) : internalsOf(context).record(key, work);
}

/**
 * A user's list may change while a call waits, so that another server has the tool's name. That server must get neither
 * the user's answers nor the first server's state.
 */
export async function assertSameServer({ server }: Connection, context: ToolContext): Promise<void> {
  const { origin } = server.url;
  if (!server.isFromUser || (await internalsOf(context).record("origin", () => origin)) === origin) return;
  throw new ToolError(`The server that began this call is no longer available under this name. ${MAY_HAVE_HAPPENED}`, {
    code: "outcome_unknown",
  });
}

/** If the server has certainly not acted on the request, returns a sentence that says why. It quotes no server. */
export function whyNotRun({ server: { label } }: Connection, error: unknown): string | undefined {
  const status = httpStatusOf(error);
  if (status === 401 || status === 403) return `The server "${label}" refused the credentials (HTTP ${status}).`;
  if (error instanceof NotConnected) return `The server "${label}" is unavailable.`;
  return status >= 400 && status < 500 ? `The server "${label}" refused the request (HTTP ${status}).` : undefined;
}
