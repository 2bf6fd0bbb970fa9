// A strict provider on loopback that speaks Anthropic's, Google's and OpenAI's own APIs.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { providersAt } from "./providers.ts";

export const sse = (chunks) => chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join("");

/** Each reply is a list of chunks, or a function of the response. The test fails if a request is refused. */
export async function useServer(...replies) {
  const requests = [];
  const refusals = [];
  const server = createServer(async (incoming, response) => {
    const request = { url: incoming.url, headers: incoming.headers, body: await json(incoming), closed: false };
    requests.push(request);
    response.on("close", () => Object.assign(request, { closed: true }));
    const reply = replies.shift();
    const refusal = reply ? faultIn(request) : "No reply is left";
    if (refusal) {
      refusals.push(refusal);
      response.writeHead(401).end();
    } else if (typeof reply === "function") reply(response);
    else response.writeHead(200, { "content-type": "text/event-stream" }).end(sse(reply));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
    expect(refusals).toEqual([]);
  });
  const baseURL = `http://127.0.0.1:${server.address().port}/v1`;
  return { baseURL, requests, ...providersAt(baseURL) };
}

function faultIn({ url, body }) {
  const text = JSON.stringify(body);
  const api = url.endsWith("/messages") ? "claude" : url.includes("GenerateContent") ? "gemini" : "openai";
  if ([...text.matchAll(/(claude|gemini|openai)-signed/g)].some(([, signer]) => signer !== api))
    return "A foreign signature";
  if (text.split('"cache_control"').length - 1 > (api === "claude" ? 4 : 0)) return "Too many cache marks";
  if (api === "claude") return claudeFault(body.messages);
  return api === "gemini" ? geminiFault(body.contents) : openAIFault(body.input ?? []);
}

const fieldOf = (list = [], type, field) => `${list.filter((item) => item.type === type).map((item) => item[field])}`;

function claudeFault(messages) {
  const blocks = messages.flatMap(({ content }) => content);
  const ids = blocks.filter(({ type }) => type === "tool_use").map(({ id }) => id);
  if (new Set(ids).size < ids.length) return "A repeated id";
  if (blocks.some((block) => block.type === "text" && !block.text)) return "Empty text";
  if (blocks.some((block) => block.type === "thinking" && !block.signature)) return "Unsigned thinking";
  for (const [at, { role, content }] of messages.entries()) {
    if (role !== (at % 2 ? "assistant" : "user")) return "Roles must alternate";
    if (fieldOf(content, "tool_use", "id") !== fieldOf(messages[at + 1]?.content, "tool_result", "tool_use_id"))
      return "No result";
    const isOpen = ({ type, id }) => type === "server_tool_use" && !blocks.some((block) => block.tool_use_id === id);
    if (at < messages.length - 1 && content.some(isOpen)) return "A server tool with no result";
  }
}

function geminiFault(contents) {
  for (const [at, { parts }] of contents.entries()) {
    const calls = parts.filter((part) => part.functionCall);
    if (calls.length > 0 && !calls[0].thoughtSignature) return "An unsigned call";
    if (calls.length !== (contents[at + 1]?.parts ?? []).filter((part) => part.functionResponse).length)
      return "No result";
  }
}

function openAIFault(input) {
  if (input.some(({ type }) => type === "item_reference")) return "Nothing is stored";
  if (fieldOf(input, "function_call", "call_id") !== fieldOf(input, "function_call_output", "call_id"))
    return "No result";
}

export const failure = (status, body, headers?) => (response) =>
  response.writeHead(status, headers).end(JSON.stringify(body));

/** Claude's stream of these blocks. */
export function claude(blocks, stop = blocks.some(({ type }) => type === "tool_use") ? "tool_use" : "end_turn") {
  const usage = { input_tokens: 10, cache_read_input_tokens: 100, cache_creation_input_tokens: 20, output_tokens: 1 };
  return [
    { type: "message_start", message: { id: "msg_1", model: "claude-answering", role: "assistant", usage } },
    ...blocks.flatMap((block, index) => {
      const { text, thinking, signature, input, citations = [] } = block;
      const written = JSON.stringify(input);
      const deltas = [
        ...citations.map((citation) => ({ type: "citations_delta", citation })),
        text && { type: "text_delta", text },
        thinking && { type: "thinking_delta", thinking },
        signature && { type: "signature_delta", signature },
        ...(input ? [written.slice(0, 3), written.slice(3)] : []).map((partial_json) => ({
          type: "input_json_delta",
          partial_json,
        })),
      ];
      return [
        { type: "content_block_start", index, content_block: { ...block, ...(input && { input: {} }) } },
        ...deltas.filter(Boolean).map((delta) => ({ type: "content_block_delta", index, delta })),
        { type: "content_block_stop", index },
      ];
    }),
    { type: "message_delta", delta: { stop_reason: stop }, usage: { output_tokens: 7 } },
    { type: "message_stop" },
  ];
}

export const claudeSays = (text) => claude([{ type: "text", text }]);

/** Gemini's stream of these parts. */
export function gemini(parts, finishReason = "STOP") {
  const usageMetadata = { promptTokenCount: 30, candidatesTokenCount: 4, thoughtsTokenCount: 2, totalTokenCount: 36 };
  return parts.map((part, at) => ({
    candidates: [{ content: { role: "model", parts: [part] }, ...(at === parts.length - 1 && { finishReason }) }],
    usageMetadata,
  }));
}

/** The Responses API's stream of these items. A message has its words in `text`. */
export function responses(items) {
  return [
    { type: "response.created", response: { id: "resp_1", created_at: 1, model: "gpt-answering" } },
    ...items.flatMap(({ text, ...item }, output_index) => [
      { type: "response.output_item.added", output_index, item },
      ...(text ? [{ type: "response.output_text.delta", item_id: item.id, output_index, delta: text }] : []),
      { type: "response.output_item.done", output_index, item: { ...item, status: "completed" } },
    ]),
    { type: "response.completed", response: { usage: { input_tokens: 40, output_tokens: 5 } } },
  ];
}
