import type { ReactNode } from "react";
import type { CallEntry, CallState } from "turnlog/client";
import { Action } from "./parts.tsx";

const STATES: Record<CallState, string> = {
  writing: "being prepared",
  notStarted: "not started",
  running: "running",
  waiting: "waiting for an answer",
  suspended: "under way",
  done: "done",
  failed: "failed",
  invalid: "not run, because the call was invalid",
  denied: "denied",
  cancelled: "cancelled",
  timedOut: "timed out",
  notRun: "not run",
  unknown: "outcome unknown",
};

/** How a tool call stands, with the open calls inside it. */
export function Call({
  name,
  state,
  calls = [],
}: Pick<CallEntry, "name" | "state"> & { calls?: CallEntry[] }): ReactNode {
  const inside = Object.entries(Object.groupBy(calls, (call) => `${call.name}: ${STATES[call.state]}`));
  return (
    <p className="note call">
      {name}: {STATES[state]}
      {inside.map(([text, alike]) => ` (${alike?.length} × ${text})`)}
    </p>
  );
}

export function Approval({ what, answer }: { what: string; answer(approved: boolean): unknown }): ReactNode {
  return (
    <p>
      {what} <Action run={() => answer(true)}>Approve</Action> <Action run={() => answer(false)}>Deny</Action>
    </p>
  );
}
