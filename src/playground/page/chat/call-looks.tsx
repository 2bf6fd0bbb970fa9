// How each state of a call is drawn.
import type { VNode } from "preact";
import type { CallEntry, CallState } from "turnlog/client";
import { Icon, type IconName } from "../controls.tsx";

interface Look {
  icon: IconName;
  /** A class for the colour. */
  tone: string;
  label: string;
  /** The icon alone would not tell this state from another, so a card shows the label. */
  needsLabel?: true;
  isOpen?: true;
}

export const LOOKS: Record<CallState, Look> = {
  writing: { icon: "spinner", tone: "running", label: "Being written", isOpen: true },
  notStarted: { icon: "pause", tone: "cancelled", label: "Not started", needsLabel: true, isOpen: true },
  running: { icon: "spinner", tone: "running", label: "Running", isOpen: true },
  suspended: { icon: "spinner", tone: "running", label: "Working", isOpen: true },
  waiting: { icon: "pause", tone: "waiting", label: "Waiting", isOpen: true },
  done: { icon: "check", tone: "done", label: "Done" },
  failed: { icon: "cross", tone: "failed", label: "Failed" },
  invalid: { icon: "cross", tone: "failed", label: "Invalid", needsLabel: true },
  timedOut: { icon: "cross", tone: "failed", label: "Timed out", needsLabel: true },
  unknown: { icon: "question", tone: "failed", label: "Outcome unknown", needsLabel: true },
  denied: { icon: "cross", tone: "cancelled", label: "Denied", needsLabel: true },
  cancelled: { icon: "cross", tone: "cancelled", label: "Cancelled", needsLabel: true },
  notRun: { icon: "cross", tone: "cancelled", label: "Not run", needsLabel: true },
};

export const isOpenCall = ({ state }: CallEntry): boolean => LOOKS[state].isOpen === true;

/** Whether the call, or any call inside it, waits for a person. */
export const needsPerson = ({ pending, calls }: CallEntry): boolean => pending !== undefined || calls.some(needsPerson);

/** Whether `id` is the call `outerId`, or a call inside it. A nested call's id is its outer call's, `_` and a number. */
export const isWithin = (id: string, outerId: string): boolean => `${id}_`.startsWith(`${outerId}_`);

export function StateMark({ state }: { state: CallState }): VNode {
  return (
    <span class="mark" role="img" aria-label={state}>
      <Icon name={LOOKS[state].icon} />
    </span>
  );
}
