import { DurableObject } from "cloudflare:workers";
import { createParser } from "eventsource-parser";
import { type Settings, sums } from "./shared.ts";

interface Env extends Settings {
  CHAT: DurableObjectNamespace<Chat>;
}

interface Call {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string;
  tool_calls?: Call[];
  tool_call_id?: string;
}

const GATHER_MS = 50;
const utf8 = new TextEncoder();
const parameters = { type: "object", properties: { a: { type: "number" }, b: { type: "number" } } };
const tools = [{ type: "function", function: { name: "add", description: sums.description, parameters } }];

/**
 * The least that a durable turn can do. It stores the message and each step, keeps an alarm set while it works, parses
 * the provider's stream, runs the tool and sends frames. It checks no input, and has no retry, cancel or resume.
 */
export class Chat extends DurableObject<Env> {
  readonly #history: Message[] = [{ role: "system", content: sums.instructions }];

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, json TEXT)");
    for (const { json } of ctx.storage.sql.exec<{ json: string }>("SELECT json FROM log"))
      this.#history.push(...JSON.parse(json));
  }

  override async fetch(request: Request): Promise<Response> {
    const { content } = await request.json<{ content: string }>();
    const { readable, writable } = new IdentityTransformStream();
    this.ctx.waitUntil(this.#turn(content, writable.getWriter()));
    return new Response(readable, { headers: { "content-type": "text/event-stream" } });
  }

  override alarm(): void {}

  #store(...messages: Message[]): void {
    this.#history.push(...messages);
    this.ctx.storage.sql.exec("INSERT INTO log (json) VALUES (?)", JSON.stringify(messages));
  }

  async #turn(content: string, writer: WritableStreamDefaultWriter): Promise<void> {
    const send = (...descs: object[]): Promise<void> =>
      writer.write(utf8.encode(descs.map((desc) => `data: ${JSON.stringify({ desc })}\n\n`).join("")));
    this.#store({ role: "user", content });
    void this.ctx.storage.setAlarm(Date.now() + 30_000);
    for (;;) {
      const reply = await this.#ask((text) => send({ type: "AssistantMessageDelta", content: text }));
      const results = (reply.tool_calls ?? []).map(({ id, function: call }): Message => {
        return { role: "tool", tool_call_id: id, content: String(sums.add(JSON.parse(call.arguments))) };
      });
      this.#store(reply, ...results);
      if (results.length === 0) break;
      await send(...[reply, ...results].map((message) => ({ type: "Message", message })));
    }
    void this.ctx.storage.deleteAlarm();
    await send({ type: "Stopped", reason: "completed" });
    await writer.close();
  }

  /** Sends the first text at once, and then gathers deltas as turnlog does, because a write for each costs more. */
  async #ask(sendText: (text: string) => Promise<void>): Promise<Message> {
    const response = await fetch(`${this.env.PROVIDER_URL}/chat/completions`, {
      method: "POST",
      headers: { authorization: `Bearer ${this.env.API_TOKEN}`, "content-type": "application/json" },
      body: JSON.stringify({ model: sums.model, stream: true, messages: this.#history, tools }),
    });
    if (!response.ok || !response.body) throw new Error(`The provider answered ${response.status}.`);
    const calls: Call[] = [];
    let [content, unsent, sentAt] = ["", "", 0];
    const parser = createParser({
      onEvent({ data }) {
        const delta = data === "[DONE]" ? undefined : JSON.parse(data).choices[0]?.delta;
        unsent += delta?.content ?? "";
        for (const { index, ...piece } of delta?.tool_calls ?? []) {
          const call = calls[index];
          if (call) call.function.arguments += piece.function.arguments;
          else calls[index] = piece;
        }
      },
    });
    const reader = response.body.getReader({ mode: "byob" });
    const decoder = new TextDecoder();
    for (let buffer = new ArrayBuffer(32 * 1024); ; ) {
      const { done, value } = await reader.read(new Uint8Array(buffer));
      if (!done) parser.feed(decoder.decode(value, { stream: true }));
      if (unsent && (done || Date.now() - sentAt >= GATHER_MS)) {
        await sendText(unsent);
        [content, unsent, sentAt] = [content + unsent, "", Date.now()];
      }
      if (done) return { role: "assistant", content, tool_calls: calls.length > 0 ? calls : undefined };
      buffer = value.buffer;
    }
  }
}

export default {
  fetch: (request: Request, env: Env): Promise<Response> => env.CHAT.getByName(request.url).fetch(request),
};
