// What a regeneration or an edit would undo, and the dialog that says so first.
import type { VNode } from "preact";
import { type CallState, callOf, type Message, type View } from "turnlog/client";
import { Dialog } from "../controls.tsx";
import { formatBrief, formatCounted } from "../format.ts";
import { isWithin } from "./call-looks.tsx";

export interface Loss {
  laterMessages: number;
  /** The texts of the scheduled messages that would be withdrawn. */
  scheduled: string[];
  /** The names of the background calls that would be cancelled. */
  jobs: string[];
  /** The names of the tools that have run. */
  tools: string[];
}

export type Choice = "replace" | "fork" | undefined;

const NEVER_RAN: CallState[] = ["notStarted", "waiting", "denied", "invalid", "notRun"];

export function lossOf(view: View, { seq }: Message): Loss {
  const { messages, queued, suspendedCalls } = view;
  const lost = messages.slice(messages.findLastIndex((each) => each.role === "user" && each.seq <= seq) + 1);
  const made = lost.flatMap((each) => (each.role === "assistant" ? each.toolCalls : []));
  const calls = made.flatMap(({ id }) => callOf(view, id) ?? []);
  const isLost = (callId = ""): boolean => made.some(({ id }) => isWithin(callId, id));
  return {
    laterMessages: lost.filter((each) => each.role === "user" && !each.job).length,
    scheduled: queued.flatMap(({ toolCallId, content }) => (isLost(toolCallId) ? content : [])),
    jobs: suspendedCalls.flatMap(({ id, name }) => (isLost(id) ? name : [])),
    tools: [...new Set(calls.flatMap(({ state, name }) => (NEVER_RAN.includes(state) ? [] : name)))],
  };
}

export function RewindDialog({ loss, answer }: { loss: Loss; answer(choice: Choice): void }): VNode {
  const { laterMessages, scheduled, jobs, tools } = loss;
  const [later] = formatCounted(laterMessages, "later message");
  return (
    <Dialog title="Replace what follows?" onClose={() => answer(undefined)}>
      <h3>What goes</h3>
      <ul aria-label="What goes">
        <li>The reply{later && `, and ${later} with all that followed`}</li>
        <li>
          Any message that the agent has scheduled since
          {scheduled.length > 0 && `: ${scheduled.map((text) => `“${formatBrief(text)}”`).join(", ")}`}
        </li>
        {jobs.length > 0 && (
          <li>
            The work in the background: <code>{jobs.join(", ")}</code>
          </li>
        )}
        <li>
          Anything that the agent has since written to a store with <code>rewind: true</code>, such as notes
        </li>
      </ul>
      <h3>What stays</h3>
      <ul aria-label="What stays">
        {tools.length > 0 && (
          <li>
            Anything else that these tools did, and they may run again: <code>{tools.join(", ")}</code>
          </li>
        )}
        <li>The other stores, and the event log</li>
      </ul>
      <p>A fork answers again in a copy, and leaves this conversation as it is.</p>
      <footer>
        <button type="button" onClick={() => answer("replace")}>
          Replace
        </button>
        <button type="button" class="primary" onClick={() => answer("fork")}>
          Fork instead
        </button>
      </footer>
    </Dialog>
  );
}
