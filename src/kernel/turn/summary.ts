// Asks the agent's `summarize` for a summary of the messages that leave the window.

import { describeLimit } from "../../common/amounts.ts";
import { describeCause } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { cutWithMark } from "../../common/text.ts";
import type { Summarize } from "../definition/definition.ts";
import type { SeqRange } from "../events/schema.ts";
import { addUsage, type ModelMessage, NO_USAGE, type Usage } from "../events/values.ts";
import { type Entry, uncutMessage } from "../log/entry.ts";
import { readEvent } from "../log/format.ts";
import type { Log } from "../log/log.ts";
import { visibleEventsBefore } from "../log/read.ts";
import { type Window, windowWithout } from "../log/window.ts";
import { sendSideRequest } from "../model-request.ts";
import type { Phase } from "../phase/phase.ts";
import { rangeOf, type Summarized } from "./fit.ts";
import type { Turn } from "./turn.ts";

const SUMMARY_SHARE = 0.1;
const MAX_SUMMARY_TOKENS = 4_000;
/** The limit on the total size of the pruned results that are read back from the log for one summary. */
const MAX_RESTORED_CHARS = 4 * 1024 * 1024;
/** How many failed summaries one pruning tries again. This bounds the turn's delay and cost. */
const MAX_CATCH_UPS = 4;

/**
 * The summary to store with a pruning that removes `leaving` from the window. If a summary fails, the earlier one
 * stays, and the messages are noted as unsummarized, so that the next pruning tries them again.
 */
export async function summarize(
  turn: Turn,
  phase: Phase,
  window: Window,
  leaving: Entry[],
  budget: number,
): Promise<Summarized & { isNew: boolean }> {
  if (leaving.length === 0) return { isNew: false };
  let summary = window.summary?.text;
  let isNew = false;
  const { summarize: writer } = turn.agent;
  if (!writer) return { summary, isNew };
  const maxTokens = Math.ceil(Math.min(budget * SUMMARY_SHARE, MAX_SUMMARY_TOKENS));
  const addToSummary = async (entries: Entry[]): Promise<boolean> => {
    const request = { entries, previous: summary, maxTokens };
    const text = entries.length > 0 ? await writeSummary(turn, phase, writer, request) : summary;
    if (text !== undefined) [summary, isNew] = [text, true];
    return text !== undefined || entries.length === 0;
  };

  const missed = [...(window.unsummarized ?? [])];
  let failed: { range: SeqRange; entries: Entry[] } | undefined;
  for (let count = 0; count < MAX_CATCH_UPS; count++) {
    const range = missed.shift();
    if (!range) break;
    const entries = readNewest(turn, range, budget);
    const from = entries[0]?.seq ?? range[0];
    if (!(await addToSummary(entries))) {
      failed = { range, entries };
      break;
    }
    if (from > range[0]) missed.push([range[0], from - 1]);
  }

  // The latest request may have left out parts that the provider refuses. If the summary fails, it is tried without
  // them.
  const accepted = windowWithout({ ...window, entries: leaving }, window.without).entries;
  const hasRefused = accepted.some((entry, index) => entry !== leaving[index]);
  const isWorking = (await addToSummary(leaving)) || (hasRefused && (await addToSummary(accepted)));
  // The failed range goes to the back, so that it does not hold up the others. If `summarize` works on other messages,
  // one message in that range is the likely cause, and halving the range lets the messages around it be summarized.
  if (failed) missed.push(...(isWorking ? halves(failed.range, failed.entries) : [failed.range]));
  if (!isWorking) missed.push(rangeOf(leaving));
  return { summary, unsummarized: missed.length > 0 ? missed : undefined, isNew };
}

/** Splits a range before the middle one of its `entries`. A tool's result stays with the reply that called the tool. */
function halves([from, to]: SeqRange, entries: Entry[]): SeqRange[] {
  const starts = entries.filter(({ message }) => message.role !== "tool");
  const middle = starts.length > 1 ? starts[starts.length >> 1] : undefined;
  if (!middle) return [[from, to]];
  return [
    [from, middle.seq - 1],
    [middle.seq, to],
  ];
}

/** Reads the newest messages of a range from the log, up to about `budget` tokens. */
function readNewest({ log, agent }: Turn, [from, to]: SeqRange, budget: number): Entry[] {
  const entries: Entry[] = [];
  let tokens = 0;
  for (const { seq, id, desc } of visibleEventsBefore(log, to)) {
    if (seq < from || tokens > budget) break;
    const whole = uncutMessage(desc);
    if (!whole) continue;
    const message = cutCopy(whole, agent.limits.maxRenderedChars);
    tokens += agent.tokensOf(message);
    entries.push({ seq, id, message, chars: message.content.length });
  }
  return entries.reverse();
}

/** Calls `writer` once. Returns undefined if `writer` throws, times out or returns a blank text. */
async function writeSummary(
  turn: Turn,
  phase: Phase,
  writer: Summarize,
  { entries, previous, maxTokens }: { entries: Entry[]; previous: string | undefined; maxTokens: number },
): Promise<string | undefined> {
  const { countTokens, limits } = turn.agent;
  let usage: Usage | undefined;
  const onUsage = (more: Usage): void => {
    usage = addUsage(usage ?? NO_USAGE, more);
  };
  // A `summarize` that calls its own model counts as one request. If it is cut off, its input has to be estimated.
  const inputTokens = entries.reduce((sum, { message }) => sum + turn.agent.tokensOf(message), 0);
  let isCutOff = false;
  const spent = (): Usage | undefined =>
    isCutOff ? addUsage(usage ?? NO_USAGE, { inputTokens, outputTokens: 1, estimated: true }) : usage;
  let summary: string | undefined;
  const run = async (): Promise<void> => {
    await turn.commit();
    const messages = restoredMessages(turn.log, entries);
    const written = await phase.runApart(limits.hookTimeoutMs, async (context) => {
      isCutOff = true;
      try {
        return [await writer({ messages, previous, maxTokens, onUsage, context })];
      } finally {
        isCutOff = context.signal.aborted;
      }
    });
    if (!written)
      throw new Error(`\`summarize\` did not finish within ${describeLimit("hookTimeoutMs", limits.hookTimeoutMs)}.`);
    const [text = ""] = written;
    if (text.trim() === "") throw new Error("`summarize` gave a blank text.");
    summary = cutWithMark(text, Math.floor((text.length * maxTokens) / countTokens(text)));
  };
  const signal = (): AbortSignal => turn.life.signal;
  const outgoing = { id: crypto.randomUUID(), kind: "summary", phase, signal, inputTokens, spent } as const;
  try {
    await (writer.usesContext ? run() : sendSideRequest(turn.runtime, outgoing, run));
  } catch (error) {
    // Failing the turn would fail every later one too, for as long as the window is full.
    turn.life.check();
    turn.runtime.report("summary_failed", { turn: turn.id, cause: describeCause(error) });
  }
  turn.append({ type: "SummaryAttempted", range: rangeOf(entries), failed: summary === undefined || undefined });
  return summary;
}

/** The messages of `entries`, with the results and files that pruning has removed read back from the log. */
function restoredMessages(log: Log, entries: Entry[]): ModelMessage[] {
  const maxChars = Math.floor(MAX_RESTORED_CHARS / entries.filter(({ isShortened }) => isShortened).length);
  return entries.map(({ message, seq, isShortened }) => {
    const desc = isShortened ? readEvent(log, seq)?.desc : undefined;
    const whole = desc && uncutMessage(desc);
    return whole ? cutCopy(whole, maxChars) : clone(message);
  });
}

/** Shortens a message. The text is copied, because a slice would keep the whole string in memory. */
function cutCopy(message: ModelMessage, maxChars: number): ModelMessage {
  return { ...message, content: structuredClone(cutWithMark(message.content, maxChars)) };
}
