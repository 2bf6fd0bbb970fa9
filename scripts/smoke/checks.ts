// What the smoke test tries. Each check gives the words for what held, or throws a `Failure`.
import { isStopping } from "../../src/kernel/events/event.ts";
import type { AgentEvent, Desc } from "../../src/kernel/events/schema.ts";
import type { Attachment } from "../../src/kernel/events/values.ts";
import type { ConversationState, EventPage } from "../../src/kernel/log/pages.ts";
import type { TurnResult } from "../../src/kernel/log/result.ts";
import { CHECK_URL, Failure, type Frame, type Target } from "./target.ts";

export const PLAN = `It spends 3 short turns of the agent, with its instructions and tools: as a rule 3 requests to the model, and a
few hundred output tokens. It stores a file of 256 KiB, and erases the conversation at the end.`;

const FIRST = { id: "first", content: "Count to 20" };
const FILE_BYTES = 256 * 1024;
/** How long stored events may take to come through a stream that stays open. */
const FLUSH_MS = 8_000;
/** Events that were made this far apart do not arrive within `BURST_MS` unless something held them. */
const SPREAD_MS = 500;
const BURST_MS = 10;
const UNBUFFER =
  "Replies will appear late, all at once. Turn off buffering and compression for text/event-stream in each proxy or middleware in front of the app (in nginx: proxy_buffering off).";
const NO_CACHE = "Check that nothing in front of the app caches or rewrites /chat.";

/** What the checks so far have found. */
export interface Findings {
  isReached?: boolean;
  /** The stream of the first turn, if that worked. */
  frames?: Frame[];
  filePath?: string;
}

type Check = (target: Target, findings: Findings) => Promise<string>;

const isReply = ({ desc }: AgentEvent): boolean => desc.type.endsWith("Delta") || desc.type === "AssistantMessage";
const seqsOf = (events: AgentEvent[]): string => events.flatMap(({ seq }) => seq ?? []).join();

function assertEnded(frames: Frame[]): Desc<"PostConversation"> {
  const ending = frames.map(({ event }) => event).find(isStopping)?.desc;
  if (!ending) throw new Failure("The stream was cut before the turn's end. Raise the time limits of your proxy.");
  if (ending.type === "Failed")
    throw new Failure(
      `The turn failed (${ending.error.code}). ${ending.error.message} Check the model's key, name and address; \`wrangler tail\` has the cause.`,
    );
  return ending;
}

const reach: Check = async (target, findings) => {
  const start = performance.now();
  const state = await target.json<Partial<ConversationState> | null>("GET", "");
  if (!state?.messages) throw new Failure(`The answer is not a conversation. ${CHECK_URL}`);
  findings.isReached = true;
  return `The worker let this user in, after ${Math.round(performance.now() - start)} ms.`;
};

const turn: Check = async (target, findings) => {
  const start = performance.now();
  const frames = await target.stream("POST", "", { body: FIRST });
  const { detail = "Check whether a hook or a budget stops this user." } = assertEnded(frames);
  const first = frames.find(({ event }) => isReply(event));
  if (!first) throw new Failure(`The turn ended with no reply. ${detail}`);
  findings.frames = frames;
  const msUntil = (time: number): number => Math.round(time - start);
  return `First token after ${msUntil(first.arrivedAt)} ms, the end after ${msUntil(performance.now())} ms.`;
};

/** A stream that follows a conversation never ends, so whatever holds bytes back holds its last event for good. */
const buffering: Check = async (target, { frames = [] }) => {
  const signal = AbortSignal.timeout(FLUSH_MS);
  await target.stream("GET", "/events", { signal }, isStopping).catch((error: unknown) => {
    throw signal.aborted ? new Failure(`Buffered: an open stream held its events back. ${UNBUFFER}`) : error;
  });
  const spanMs = (time: (frame: Frame) => number): number =>
    Math.max(...frames.map(time)) - Math.min(...frames.map(time));
  if (spanMs(({ event }) => event.created) > SPREAD_MS && spanMs(({ arrivedAt }) => arrivedAt) < BURST_MS)
    throw new Failure(`Buffered: the turn's events came in one piece. ${UNBUFFER}`);
  return "Not buffered: events come through while their stream is open.";
};

const resume: Check = async (target) => {
  const id = "resumed";
  const before = await target.stream("POST", "", { body: { id, content: "Count to 40" } }, isReply);
  const headers = { "Last-Event-ID": before.at(-1)?.cursor ?? "0" };
  const frames = [...before, ...(await target.stream("GET", `/events?turn=${id}`, { headers }))];
  assertEnded(frames);
  const { events } = await target.json<EventPage>("GET", `/events?turn=${id}`);
  const isRepeated = new Set(frames.map(({ cursor }) => cursor)).size < frames.length;
  if (isRepeated || seqsOf(frames.map(({ event }) => event)) !== seqsOf(events))
    throw new Failure("The resumed stream lost or repeated events. Let the header Last-Event-ID reach the app.");
  return "After a hang-up the turn went on, and its stream resumed with no gap and no repeat.";
};

const cancel: Check = async (target) => {
  const cancels = async (id: string): Promise<boolean> => {
    const { cancelled } = await target.json<{ cancelled: string[] }>("POST", "/cancel", { turn: id });
    if (!cancelled.includes(id)) return false;
    const { events } = await target.json<EventPage>("GET", `/events?turn=${id}`);
    if (events.some(({ desc }) => desc.type === "PostConversation" && desc.reason === "cancelled")) return true;
    throw new Failure(`The cancel was accepted, and the turn does not show it. ${NO_CACHE}`);
  };
  const send = async (body: object): Promise<string> =>
    (await target.request("POST", "", { body, headers: { Prefer: "respond-async" } })).text();
  await send({ id: "cancelled", content: "Count to 100" });
  if (await cancels("cancelled")) return "A running turn was cancelled.";
  await send({ id: "scheduled", content: "Count to 1", at: Date.now() + 86_400_000 });
  if (await cancels("scheduled")) return "The reply ended before its cancel came, so a scheduled turn was cancelled.";
  throw new Failure("Nothing was cancelled. Let the header Prefer and the bodies of requests reach the app.");
};

const repeat: Check = async (target) => {
  const again = await target.json<TurnResult>("POST", "", FIRST);
  const { messages } = await target.json<ConversationState>("GET", "?limit=200");
  if (again.turn !== FIRST.id || messages.filter(({ id }) => id === FIRST.id).length !== 1)
    throw new Failure(`A repeated id did not give its first turn. ${NO_CACHE}`);
  return "The same id again gave the first turn's result, and ran nothing.";
};

const upload: Check = async (target, findings) => {
  const text = "turnlog\n".repeat(FILE_BYTES / 8);
  const { url } = await target.json<Attachment>(
    "POST",
    "/files?name=smoke.txt",
    new Blob([text], { type: "text/plain" }),
  );
  findings.filePath = url.slice(url.lastIndexOf("/files/"));
  if ((await (await target.request("GET", findings.filePath)).text()) !== text)
    throw new Failure(`The file came back changed. ${NO_CACHE}`);
  return "A file was stored, and came back the same.";
};

export const CHECKS: Record<string, Check> = { reach, turn, buffering, resume, cancel, repeat, upload };

export const erase: Check = async (target, { filePath }) => {
  await target.json("DELETE", "");
  const { messages } = await target.json<ConversationState>("GET", "");
  const file = filePath === undefined ? undefined : await target.fetch("GET", filePath);
  await file?.body?.cancel();
  if (messages.length > 0 || file?.ok) throw new Failure(`What was erased can still be read. ${NO_CACHE}`);
  return `The conversation${file ? " and its file are" : " is"} gone.`;
};
