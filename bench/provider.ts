import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import type { ServerResponse } from "node:http";
import { setImmediate, setTimeout } from "node:timers/promises";
import { type MessagesRequest, messageEvents } from "./anthropic.ts";
import { deltasOf, PHOTO_BYTES, type Script } from "./script.ts";
import { serve } from "./serve.ts";

const PHOTO_CHARS = (PHOTO_BYTES * 4) / 3;
const PHOTO_TOKENS = 1_500;

interface Message {
  role: string;
  content: string | { text?: string; image_url?: { url: string } }[] | null;
}

/** Emits `request`, and `close <tag>` when a reply's connection is closed early. Emit `resume` to end every pause. */
export const providerEvents = new EventEmitter().setMaxListeners(0);

function textOf({ content }: Message): string {
  return Array.isArray(content) ? content.map((part) => part.text).join("") : (content ?? "");
}

function photosOf(messages: Message[]): string[] {
  return messages
    .flatMap(({ content }) => (Array.isArray(content) ? content.flatMap((part) => part.image_url?.url ?? []) : []))
    .filter((url) => url.length - url.indexOf(",") - 1 === PHOTO_CHARS);
}

const argumentsOf = (step: number): string[] => [`{"a":${step},`, `"b":2}`];

/** Finds the script and the step, and refuses a request that lacks history or has a wrong tool result. */
function readRequest(messages: Message[]): { script: Script; step: number } {
  const texts = messages.filter(({ role }) => role === "user").map(textOf);
  const script: Script | null = JSON.parse(texts.pop() ?? "null");
  assert(script, "The request has no user message");
  if (script.contextWindow) return { script, step: 0 };
  const scripts = texts.map((text): Script => JSON.parse(text));
  assert.equal(scripts.length, script.earlierTurns, "The history has the wrong number of turns");
  const replies = messages.filter(({ role }) => role === "assistant").map(textOf);
  assert.deepEqual(
    replies.filter(Boolean),
    scripts.map((earlier) => deltasOf(earlier).join("")),
  );
  const results = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  const sums = results.filter(({ role }) => role === "tool").map(textOf);
  for (const [step, sum] of sums.entries()) assert.equal(sum, String(step + 2), "A tool result is wrong");
  return { script, step: sums.length };
}

/** Node joins the writes of one tick, so each waits for the next and leaves in a packet of its own. */
function writeEvent(response: ServerResponse, event: object): Promise<void> {
  response.write(`data: ${JSON.stringify(event)}\n\n`);
  return setImmediate();
}

/** A reply of text in the Responses API. */
async function streamResponses(response: ServerResponse, script: Script, inputTokens: number): Promise<void> {
  const deltas = deltasOf(script);
  const item = { type: "message", id: `msg_${script.tag}`, role: "assistant", content: [] };
  const whole = { ...item, content: [{ type: "output_text", text: deltas.join("") }] };
  const usage = { input_tokens: inputTokens, output_tokens: script.deltas };
  const events = [
    { type: "response.output_item.added", output_index: 0, item },
    ...deltas.map((delta) => ({ type: "response.output_text.delta", output_index: 0, item_id: item.id, delta })),
    { type: "response.output_item.done", output_index: 0, item: whole },
    { type: "response.completed", response: { status: "completed", output: [whole], usage } },
  ];
  for (const event of events) await writeEvent(response, event);
  response.end();
}

async function stream(response: ServerResponse, script: Script, step: number, inputTokens: number): Promise<void> {
  const head = { id: `chatcmpl-${script.tag}`, object: "chat.completion.chunk", created: 1, model: "bench" };
  const write = (chunk: object): Promise<void> => writeEvent(response, { ...head, ...chunk });
  const send = (delta: object, finish_reason: string | null = null): Promise<void> =>
    write({ choices: [{ index: 0, delta, finish_reason }] });

  await send({ role: "assistant", content: "" });
  if (step < (script.toolSteps ?? 0)) {
    const call = { index: 0, id: `call_${script.tag}_${step}`, type: "function" };
    await send({ tool_calls: [{ ...call, function: { name: "add", arguments: "" } }] });
    for (const piece of argumentsOf(step)) {
      await send({ tool_calls: [{ index: 0, function: { arguments: piece } }] });
    }
    await send({}, "tool_calls");
  } else {
    for (const [index, content] of deltasOf(script).entries()) {
      if (script.pause && index === script.deltas >> 1) await once(providerEvents, "resume");
      if (script.gapMs && index > 0) await setTimeout(script.gapMs);
      if (response.destroyed) return;
      await send({ content });
    }
    await send({}, "stop");
  }
  const usage = { prompt_tokens: inputTokens, completion_tokens: script.deltas };
  await write({ choices: [], usage: { ...usage, total_tokens: inputTokens + script.deltas } });
  response.end("data: [DONE]\n\n");
}

/** A step in Anthropic's Messages API. */
async function streamMessage(response: ServerResponse, script: Script, step: number, tokens: number): Promise<void> {
  const block =
    step < (script.toolSteps ?? 0)
      ? { call: { id: `toolu_${script.tag}_${step}`, name: "add" }, pieces: argumentsOf(step) }
      : { pieces: deltasOf(script) };
  for (const event of messageEvents(script.tag, [block], tokens)) await writeEvent(response, event);
  response.end();
}

/** Anthropic has a tool's result in a user's message. */
function fromAnthropic({ messages }: MessagesRequest): Message[] {
  return messages.map(({ role, content }) =>
    content[0]?.type === "tool_result" ? { role: "tool", content: content[0].content ?? "" } : { role, content },
  );
}

/** The base URL of the one provider that every system calls. */
export const providerUrl = await serve(async (body, response, path) => {
  providerEvents.emit("request");
  const request = JSON.parse(body);
  const isAnthropic = path.endsWith("/messages");
  const messages: Message[] = isAnthropic ? fromAnthropic(request) : (request.messages ?? request.input);
  const { script, step } = readRequest(messages);
  const photos = photosOf(messages);
  assert(photos.length >= (script.photos ?? 0), `The request has only ${photos.length} whole photos`);
  const inputTokens = Math.ceil((body.length - photos.length * PHOTO_CHARS) / 4) + photos.length * PHOTO_TOKENS;
  response.on("close", () => response.writableEnded || providerEvents.emit(`close ${script.tag}`));
  if (script.thinkMs) await setTimeout(script.thinkMs);
  if (request.input) await streamResponses(response, script, inputTokens);
  else await (isAnthropic ? streamMessage : stream)(response, script, step, inputTokens);
});
