import { chatCompletionsModel } from "turnlog";
import { converse } from "./support.ts";

export const words = (count: number) => "word ".repeat(count);
export const file = (name: string, bytes = 4) => ({
  mediaType: "image/png",
  name,
  url: `data:image/png;base64,${btoa(name.padEnd(bytes * 3))}`,
});
/** What a turn went without, by name or else by part. */
export const lacked = ({ removed = [] }) => removed.map(({ part, name }) => name ?? part);
const sse = (...chunks) =>
  new Response(`${chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join("")}data: [DONE]\n\n`);

/** A conversation with a provider in memory. `provider.refuse` gets a request's body, and may give a status for it. */
export function refusing(options = {}, say = (_, index) => ({ content: `reply-${index}.` })) {
  const provider = { refuse: (_body: string) => undefined, bodies: [], words: "No." };
  let replies = 0;
  const fetch = async (_, init) => {
    const body = await new Response(init.body).text();
    provider.bodies.push(body);
    const status = provider.refuse(body);
    const error = { error: { message: provider.words } };
    if (status === 200) return sse({ choices: [{ delta: { content: "Half" } }] }, error);
    if (status === "filter") return sse({ choices: [{ delta: { content: "Half" }, finish_reason: "content_filter" }] });
    if (status) return Response.json(error, { status });
    return sse({ choices: [{ delta: say(JSON.parse(body).messages.at(-1), replies++), finish_reason: "stop" }] });
  };
  const model = chatCompletionsModel({
    model: "m",
    baseURL: "http://127.0.0.1/v1",
    fetch,
    contextWindow: 1e6,
    retry: { baseDelayMs: 0 },
  });
  const { chat } = converse([], { model, ...options });
  /** Runs a turn, and gives its result with the number of requests that it made. */
  const ask = async (message) => {
    const { length } = provider.bodies;
    return { ...(await chat.userMessage(message)), requests: provider.bodies.length - length };
  };
  return { chat, provider, ask, model };
}
