import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { setImmediate, setTimeout } from "node:timers/promises";
import { deltasOf, type Script } from "./script.ts";

interface Message {
  role: string;
  content: string | { text: string }[] | null;
}

/** Emits `close <tag>` when a reply's connection is closed early. Emit `resume` on it to end every pause. */
export const providerEvents = new EventEmitter().setMaxListeners(0);

function textOf({ content }: Message): string {
  return Array.isArray(content) ? content.map((part) => part.text).join("") : (content ?? "");
}

/** Finds the script and the step, and refuses a request that lacks history or has a wrong tool result. */
function readRequest(messages: Message[]): { script: Script; step: number } {
  const scripts = messages.filter(({ role }) => role === "user").map((message): Script => JSON.parse(textOf(message)));
  const script = scripts.pop();
  assert(script, "The request has no user message");
  if (script.contextWindow) return { script, step: 0 };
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
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of events) await writeEvent(response, event);
  response.end();
}

async function stream(response: ServerResponse, script: Script, step: number, inputTokens: number): Promise<void> {
  const head = { id: `chatcmpl-${script.tag}`, object: "chat.completion.chunk", created: 1, model: "bench" };
  const write = (chunk: object): Promise<void> => writeEvent(response, { ...head, ...chunk });
  const send = (delta: object, finish_reason: string | null = null): Promise<void> =>
    write({ choices: [{ index: 0, delta, finish_reason }] });

  response.writeHead(200, { "content-type": "text/event-stream" });
  await send({ role: "assistant", content: "" });
  if (step < (script.toolSteps ?? 0)) {
    const call = { index: 0, id: `call_${script.tag}_${step}`, type: "function" };
    await send({ tool_calls: [{ ...call, function: { name: "add", arguments: "" } }] });
    for (const piece of [`{"a":${step},`, `"b":2}`]) {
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

const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  try {
    const body = await text(request);
    const { messages, input } = JSON.parse(body);
    const { script, step } = readRequest(messages ?? input);
    const inputTokens = Math.ceil(body.length / 4);
    response.on("close", () => response.writableEnded || providerEvents.emit(`close ${script.tag}`));
    await (input ? streamResponses(response, script, inputTokens) : stream(response, script, step, inputTokens));
  } catch (error) {
    console.error("The provider refused a request:", error);
    response.writeHead(400).end();
  }
});
await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }).unref(), "listening");
const address = server.address();
assert(typeof address === "object" && address);

/** The base URL of the one provider that every system calls. */
export const providerUrl = `http://127.0.0.1:${address.port}/v1`;
