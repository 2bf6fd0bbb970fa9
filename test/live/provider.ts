// A provider on loopback that does what the live checks ask, in each of the four APIs.
import { crc32, inflateSync } from "node:zlib";
import { claude, failure, gemini, responses, sse, useServer } from "../ai-sdk/server.ts";
import { delta } from "../models/support.ts";

/** More than a run makes, even with a search after a rejection. */
const MAX_REQUESTS = 60;
const COLOURS = {
  e60000: "red",
  "00a000": "green",
  "0000e6": "blue",
  ffeb00: "yellow",
  "000000": "black",
  ffffff: "white",
};

/**
 * `change(reply, sent, index)` may give other fields for a reply: `text`, `calls`, `reasons`, `cachedTokens`, or a `status`
 * to fail with. `sent` is the request's body as text.
 */
export async function useProvider(change = () => undefined) {
  const respond = (response) => {
    const { url, body } = server.requests.at(-1);
    const sent = JSON.stringify(body);
    const usual = replyTo(sent);
    const reply = { ...usual, ...change(usual, sent, server.requests.length - 1) };
    if (reply.status)
      return failure(reply.status, { error: { message: reply.text } }, { "retry-after": "0" })(response);
    const write = Object.entries(WRITERS).find(([path]) => url.includes(path))[1];
    const chunks = write(reply, { input: Math.ceil(sent.length / 4), cached: reply.cachedTokens, output: 10 });
    response.writeHead(200, { "content-type": "text/event-stream" }).end(sse(chunks));
  };
  const server = await useServer(...Array(MAX_REQUESTS).fill(respond));
  return server;
}

function replyTo(sent) {
  const png = /iVBOR[\w+/=]+/.exec(sent)?.[0];
  const code = /K\d{6}/.exec(sent)?.[0];
  const calls = sent.includes("smallest prime") && !code;
  const cachedTokens = sent.split("the one word").length > 2 ? 5_000 : 0;
  return {
    text: png ? coloursOf(Buffer.from(png, "base64")) : (code ?? "Ready."),
    calls,
    reasons: calls,
    cachedTokens,
  };
}

/** Decodes the image, and names the colours of its first and last pixels. */
function coloursOf(png) {
  const chunks = {};
  for (let at = 8; at < png.length; at += png.readUInt32BE(at) + 12) {
    const end = at + 8 + png.readUInt32BE(at);
    if (crc32(png.subarray(at + 4, end)) !== png.readUInt32BE(end)) return "A broken image";
    chunks[png.toString("latin1", at + 4, at + 8)] = png.subarray(at + 8, end);
  }
  const pixels = inflateSync(chunks.IDAT);
  if (pixels.length !== (chunks.IHDR.readUInt32BE(0) * 3 + 1) * chunks.IHDR.readUInt32BE(4)) return "A broken image";
  return [pixels.subarray(1, 4), pixels.subarray(-3)].map((pixel) => COLOURS[pixel.toString("hex")]).join(", ");
}

const name = "open_locker";
const input = { number: 1039 };
const call = { name, arguments: JSON.stringify(input) };

const WRITERS = {
  "/chat/completions": ({ text, calls, reasons }, tokens) => [
    ...(reasons ? [delta({ reasoning_content: "Hm." })] : []),
    delta(calls ? { tool_calls: [{ index: 0, id: "call_1", function: call }] } : { content: text }, "stop"),
    {
      usage: {
        prompt_tokens: tokens.input,
        completion_tokens: tokens.output,
        prompt_tokens_details: { cached_tokens: tokens.cached },
      },
    },
  ],
  "/responses": ({ text, calls, reasons }, tokens) => {
    const chunks = responses([
      ...(reasons ? [{ type: "reasoning", id: "rs_1", encrypted_content: "openai-signed" }] : []),
      calls ? { type: "function_call", call_id: "call_1", ...call } : { type: "message", id: "msg_1", text },
    ]);
    const input_tokens_details = { cached_tokens: tokens.cached };
    chunks.at(-1).response.usage = { input_tokens: tokens.input, output_tokens: tokens.output, input_tokens_details };
    return chunks;
  },
  "/messages": ({ text, calls, reasons }, tokens) => {
    const chunks = claude([
      ...(reasons ? [{ type: "thinking", thinking: "", signature: "claude-signed" }] : []),
      calls ? { type: "tool_use", id: "toolu_1", name, input } : { type: "text", text },
    ]);
    chunks[0].message.usage = { input_tokens: tokens.input - tokens.cached, cache_read_input_tokens: tokens.cached };
    chunks.at(-2).usage.output_tokens = tokens.output;
    return chunks;
  },
  GenerateContent: ({ text, calls, reasons }, tokens) => {
    const [chunk] = gemini([
      calls ? { functionCall: { name, args: input }, thoughtSignature: "gemini-signed" } : { text },
    ]);
    const thoughtsTokenCount = reasons ? 4 : 0;
    const usageMetadata = {
      promptTokenCount: tokens.input,
      cachedContentTokenCount: tokens.cached,
      candidatesTokenCount: tokens.output - thoughtsTokenCount,
      thoughtsTokenCount,
    };
    return [{ ...chunk, usageMetadata }];
  },
};
