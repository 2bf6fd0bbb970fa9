import assert from "node:assert/strict";
import { WebSocket } from "node:http";
import { createParser } from "eventsource-parser";

/** One conversation, in a system's own protocol. */
export interface Client {
  /** Work that the client does between turns, which is no part of the wait for the first token. */
  beforeTurn?(): Promise<void>;
  /** Runs a turn, passes on its text as it arrives, and rejects unless the turn ends well. */
  send(content: string, onText: (text: string) => void): Promise<void>;
  cancel(): Promise<void>;
  /** The text of the last message that the server has stored, if it stores any. */
  stored?(): Promise<string | undefined>;
}

/** Posts JSON, and passes on each frame of the SSE response. */
export async function postForFrames<Frame>(
  url: string,
  body: object,
  init: { headers?: Record<string, string>; signal?: AbortSignal },
  onFrame: (frame: Frame) => void,
): Promise<void> {
  const headers = { "content-type": "application/json", accept: "text/event-stream", ...init.headers };
  await readFrames(await fetch(url, { ...init, method: "POST", headers, body: JSON.stringify(body) }), onFrame);
}

/** Passes on each frame of an SSE response, until it ends or `isDone` says so. */
export async function readFrames<Frame>(
  response: Response,
  onFrame: (frame: Frame) => void,
  isDone?: () => boolean,
): Promise<void> {
  if (!response.ok || !response.body) assert.fail(`${response.url} gave ${response.status}: ${await response.text()}`);
  const parser = createParser({ onEvent: ({ data }) => data === "[DONE]" || onFrame(JSON.parse(data)) });
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    parser.feed(text);
    if (isDone?.()) return;
  }
}

export function openSocket(url: string): Promise<InstanceType<typeof WebSocket>> {
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(url);
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new Error(`Could not open ${url}`));
  });
}
