import { EventSourceParserStream } from "eventsource-parser/stream";
import type { AgentEvent } from "turnlog";
import { checkLog } from "turnlog/testing";

export interface SseFrame {
  cursor: string;
  event: AgentEvent;
}

/** Reads a response's frames a few at a time. */
export function sseOf(response: Response) {
  if (!response.body || response.status !== 200) throw new Error(`Expected a stream, got ${response.status}.`);
  const frames: SseFrame[] = [];
  let comments = 0;
  const reader = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream({ onComment: () => comments++ }))
    .getReader();
  const read = async (isEnough: (event: AgentEvent) => boolean) => {
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      const event = JSON.parse(next.value.data);
      frames.push({ cursor: next.value.id ?? "", event });
      if (isEnough(event)) return event as AgentEvent;
    }
    return undefined;
  };
  return {
    /** All that has been read so far. */
    frames,
    get comments() {
      return comments;
    },
    /** Reads up to an event of this type, or one that passes this test. It throws if the stream ends first. */
    async until(wanted: string | ((event: AgentEvent) => boolean)) {
      const event = await read(typeof wanted === "string" ? ({ desc }) => desc.type === wanted : wanted);
      if (!event) throw new Error(`The stream ended before ${wanted}: ${frames.map((f) => f.event.desc.type)}`);
      return event;
    },
    /** Reads to the end, and gives all the events. */
    async all() {
      await read(() => false);
      return frames.map(({ event }) => event);
    },
    hangUp: () => reader.cancel().catch(() => {}),
  };
}

/** One conversation over HTTP. Paths are relative to it. */
export function chatAt(url: string, headers: Record<string, string> = {}, id: string = crypto.randomUUID()) {
  const request = (method: string, path = "", body?: unknown, extra: Record<string, string> = {}) =>
    fetch(`${url}/chat/${encodeURIComponent(id)}${path}`, {
      method,
      headers: { ...headers, ...(body !== undefined && { "content-type": "application/json" }), ...extra },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
  const json = async (method: string, path = "", body?: unknown) =>
    JSON.parse(await (await request(method, path, body, { accept: "application/json" })).text());
  const message = (given: string | object) => (typeof given === "string" ? { content: given } : given);
  return {
    id,
    request,
    json,
    /** Runs a turn, and gives its result. */
    ask: (given: string | object) => json("POST", "", message(given)),
    stream: async (given: string | object) => sseOf(await request("POST", "", message(given))),
    /** Gives the response of a message that is not waited for. */
    post: (given: string | object) => request("POST", "", message(given), { prefer: "respond-async" }),
    follow: async (query = "", extra?: Record<string, string>) =>
      sseOf(await request("GET", `/events${query}`, undefined, extra)),
    state: () => json("GET"),
    cancel: (body?: object) => json("POST", "/cancel", body),
    /** The whole log, private events included, checked against the rules of every log. It needs an admin. */
    async log() {
      const events = [];
      for (let page = { cursor: "0", more: true, events: [] }; page.more; ) {
        page = await json("GET", `/events?private=1&after=${page.cursor}`);
        events.push(...page.events);
      }
      checkLog(events);
      return events as AgentEvent[];
    },
  };
}
