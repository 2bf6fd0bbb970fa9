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

/** How a tool call stands. */
export function Call({ name, state }: Pick<CallEntry, "name" | "state">): ReactNode {
  return (
    <p className="note call">
      {name}: {STATES[state]}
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
