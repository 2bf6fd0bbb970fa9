// Asking the agent's `summarize` for what stands for the messages that leave the window.

import { describeCause } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { cutWithMark } from "../../common/text.ts";
import { addUsage, type ModelMessage, NO_USAGE, type Usage } from "../../events/values.ts";
import { type Entry, uncutMessage } from "../../log/entry.ts";
import { readEvent } from "../../log/format.ts";
import type { Log } from "../../log/log.ts";
import { estimateOf, openOwnRequest } from "../meter.ts";
import type { Phase } from "../phase.ts";
import type { Turn } from "./turn.ts";

const SUMMARY_SHARE = 0.1;
const MAX_SUMMARY_TOKENS = 4_000;
/** What all the results that are read back from the log may take in memory. */
const MAX_RESTORED_CHARS = 4 * 1024 * 1024;

/** The summary to replace `previous`. If there is no new one, that is given again. */
export async function summarize(
  turn: Turn,
  phase: Phase,
  leaving: Entry[],
  previous: string | undefined,
  budget: number,
): Promise<string | undefined> {
  const { summarize: write, countTokens, limits } = turn.agent;
  if (!write || leaving.length === 0) return undefined;
  const maxTokens = Math.ceil(Math.min(budget * SUMMARY_SHARE, MAX_SUMMARY_TOKENS));
  let usage: Usage | undefined;
  const onUsage = (more: Usage): void => {
    usage = addUsage(usage ?? NO_USAGE, more);
  };
  // What `summarize` asks by itself is one request, which has not reported what it read if it is cut off.
  const inputTokens = leaving.reduce((sum, { message }) => sum + turn.agent.tokensOf(message), 0);
  const opened = { requestId: crypto.randomUUID(), kind: "summary", inputTokens } as const;
  let isCutOff = true;
  const spent = (): Usage | undefined => (isCutOff ? addUsage(usage ?? NO_USAGE, estimateOf(opened)) : usage);
  const close = write.usesContext ? undefined : openOwnRequest(turn.home, phase, opened, spent);
  await turn.commit();
  let summary = previous;
  try {
    const messages = restored(turn.log, leaving);
    const written = await phase.runApart(limits.hookTimeoutMs, async (context) => {
      try {
        return [await write({ messages, previous, maxTokens, onUsage, context })];
      } finally {
        isCutOff = context.signal.aborted;
      }
    });
    if (!written) throw new Error(`\`summarize\` did not finish within hookTimeoutMs (${limits.hookTimeoutMs} ms).`);
    const [text = ""] = written;
    if (text.trim() !== "") summary = cutWithMark(text, Math.floor((text.length * maxTokens) / countTokens(text)));
  } catch (error) {
    // Failing the turn would fail every later one too, for as long as the window is full.
    turn.life.check();
    turn.home.report("summary_failed", { turn: turn.id, cause: describeCause(error) });
  }
  close?.();
  return summary;
}

/** The messages with the results and files that pruning has taken off them. What a provider refused stays out. */
function restored(log: Log, entries: Entry[]): ModelMessage[] {
  const maxChars = Math.floor(MAX_RESTORED_CHARS / entries.filter(({ isShortened }) => isShortened).length);
  return entries.map(({ message, seq, isShortened }) => {
    const desc = isShortened ? readEvent(log, seq)?.desc : undefined;
    const whole = desc && uncutMessage(desc);
    // A copy, because a slice would keep the whole result alive.
    return whole ? { ...whole, content: structuredClone(cutWithMark(whole.content, maxChars)) } : clone(message);
  });
}
