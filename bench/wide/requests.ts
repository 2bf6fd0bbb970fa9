// The requests of the wide paths that the comparison's client does not make. Each checks its reply.
import assert from "node:assert/strict";
import type { AgentEvent } from "../../src/client/index.ts";
import type { App, Conversation } from "../app.ts";
import { postForFrames, readFrames } from "../clients/client.ts";
import { headers } from "../clients/turnlog.ts";
import { inspect } from "../inspector.ts";
import { liveHeapKb } from "../measure/heap.ts";
import { median } from "../measure/rounds.ts";
import { deltasOf, type Reply, type Script } from "../script.ts";

export const newId = (kind = "plain"): string => `${kind}.${crypto.randomUUID()}`;

export function request(app: App, path: string, method = "GET"): Promise<Response> {
  return fetch(`${app.workerd.url}/chat/${path}`, { method, headers });
}

/** Stores a file, whose name gives its type, and returns the attachment. */
export async function upload(app: App, id: string, name: string, body: Uint8Array<ArrayBuffer>): Promise<object> {
  const response = await fetch(`${app.workerd.url}/chat/${id}/files?name=${name}`, { method: "POST", headers, body });
  assert(response.ok, `An upload gave ${response.status}`);
  return response.json();
}

export async function erase(app: App, id: string): Promise<void> {
  assert((await request(app, id, "DELETE")).ok);
}

export async function evict(app: App, id: string): Promise<void> {
  assert.equal((await request(app, `${id}/evict`, "POST")).status, 204);
}

/** Reads a conversation's last message, which wakes it. */
export async function wake(app: App, id: string): Promise<void> {
  const { messages } = await (await request(app, `${id}?limit=1`)).json<{ messages: unknown[] }>();
  assert.equal(messages.length, 1);
}

/** The heap that a conversation holds: as its turns left it, and after a wake. Each is what an eviction then frees. */
export async function heldKb(app: App, id: string): Promise<{ idle: number; woken: number }> {
  const inspector = await inspect(app.workerd.inspectorUrl);
  const freed = async (): Promise<number> => {
    const awakeKb = await liveHeapKb(app, inspector);
    await evict(app, id);
    const asleepKb = await liveHeapKb(app, inspector);
    await wake(app, id);
    return awakeKb - asleepKb;
  };
  // The first collection frees what the warm-up left.
  await liveHeapKb(app, inspector);
  return { idle: await freed(), woken: median([await freed(), await freed(), await freed()]) };
}

/** A conversation of at least `turns` turns. */
export async function filled(app: App, id: string, turns: number, contextWindow: number): Promise<Conversation> {
  const conversation = app.conversation(id);
  while (conversation.turns < turns) await conversation.turn({ deltas: 20, contextWindow });
  return conversation;
}

/** A turn whose message has `fields` beside its script. It gives the turn's events. */
export async function turnWith(app: App, id: string, reply: Reply, fields: object = {}): Promise<AgentEvent[]> {
  const script: Script = { ...reply, tag: "tag", earlierTurns: 0 };
  const events: AgentEvent[] = [];
  const body = { content: JSON.stringify(script), ...fields };
  await postForFrames<AgentEvent>(`${app.workerd.url}/chat/${id}`, body, { headers }, (event) => events.push(event));
  assert.equal(textOf(events), deltasOf(script).join(""));
  return events;
}

export function textOf(events: AgentEvent[]): string {
  return events.map(({ desc }) => (desc.type === "AssistantMessageDelta" ? desc.content : "")).join("");
}

/** A new conversation's turn on a front end's route, whose client also sends `earlier` messages of history. */
export async function frontendTurn(app: App, route: "ai-sdk" | "ag-ui", deltas: number, earlier = 0): Promise<void> {
  const script: Script = { deltas, tag: "tag", earlierTurns: 0 };
  const text = JSON.stringify(script);
  const messages = Array.from({ length: earlier + 1 }, (_, index) => ({
    id: `m${index}`,
    role: index % 2 === 0 ? "user" : "assistant",
    ...(route === "ai-sdk" ? { parts: [{ type: "text", text }] } : { content: text }),
  }));
  const body = route === "ai-sdk" ? { id: newId(), messages } : { threadId: newId(), runId: "run", messages };
  let reply = "";
  await postForFrames<{ delta?: string }>(`${app.workerd.url}/${route}`, body, { headers }, ({ delta }) => {
    reply += delta ?? "";
  });
  assert.equal(reply, deltasOf(script).join(""));
}

/** Opens a conversation's stream. The function that it gives reads on until an event that `isLast`. */
export async function follow(
  app: App,
  id: string,
): Promise<(isLast: (event: AgentEvent) => boolean) => Promise<AgentEvent[]>> {
  const response = await request(app, `${id}/events`);
  return async (isLast) => {
    const events: AgentEvent[] = [];
    let done = false;
    const take = (event: AgentEvent): void => {
      if (!done) events.push(event);
      done ||= isLast(event);
    };
    await readFrames(response, take, () => done);
    assert(done, "The stream ended early");
    return events;
  };
}
