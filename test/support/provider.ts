import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export interface ProviderMessage {
  role: string;
  /** An array of parts where a user's message has attachments. */
  content: string;
  tool_call_id?: string;
  tool_calls?: { id: string; type: string; function: { name: string; arguments: string }; extra_content?: unknown }[];
  [field: string]: unknown;
}

export interface ProviderRequest {
  /** Counts the provider's requests from 0. */
  index: number;
  /** The path and query. */
  url: string;
  headers: IncomingHttpHeaders;
  body: {
    model: string;
    messages: ProviderMessage[];
    tools?: { type: string; function: { name: string; description: string; parameters: unknown } }[];
    [field: string]: unknown;
  };
  /** The response is over: it was finished, or its socket closed. */
  closed: boolean;
  /** The socket closed before the response was finished. */
  aborted: boolean;
  /** Why the provider answered 400 without asking the handler. */
  rejected?: string;
}

export interface FinishOptions {
  /** In either spelling. Default: a token for every four characters. `null` reports none. */
  usage?: { inputTokens: number; outputTokens: number } | Record<string, unknown> | null;
  /** Default: `tool_calls` if there were any, else `stop`. */
  reason?: string;
}

/** Scripts one Chat Completions stream. Each method is one write, and does nothing once the client has gone. */
export class ProviderReply {
  readonly #response: ServerResponse;
  readonly #request: ProviderRequest;
  #calls = 0;
  #chars = 0;

  constructor(response: ServerResponse, request: ProviderRequest) {
    this.#response = response;
    this.#request = request;
  }

  text(content: string): void {
    this.#chars += content.length;
    this.#choice({ content });
  }

  reasoning(content: string): void {
    this.#chars += content.length;
    this.#choice({ reasoning_content: content });
  }

  /** A string is sent as the arguments' text, and anything else as its JSON. */
  toolCall(name: string, args: unknown = {}, id = `provider_${this.#request.index}_${this.#calls}`): void {
    const call = { name, arguments: typeof args === "string" ? args : JSON.stringify(args) };
    this.#chars += name.length + call.arguments.length;
    this.#choice({ tool_calls: [{ index: this.#calls++, id, type: "function", function: call }] });
  }

  /** Writes to the body as it is. */
  raw(data: string | Uint8Array): void {
    const response = this.#response;
    if (response.writableEnded || response.destroyed) return;
    if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
    response.write(data);
  }

  /** Sends the finish reason, the usage and `[DONE]`, and ends the response. */
  finish({ usage, reason = this.#calls > 0 ? "tool_calls" : "stop" }: FinishOptions = {}): void {
    this.#choice({}, reason);
    const counted = { inputTokens: promptTokens(this.#request.body), outputTokens: Math.ceil(this.#chars / 4) || 1 };
    const report = usage === undefined ? counted : usage;
    if (report && "inputTokens" in report) {
      this.#chunk({
        choices: [],
        usage: { prompt_tokens: report.inputTokens, completion_tokens: report.outputTokens },
      });
    } else if (report) this.#chunk({ choices: [], usage: report });
    this.raw("data: [DONE]\n\n");
    this.end();
  }

  /** Ends the response cleanly, adding nothing. */
  end(): void {
    this.#response.end();
  }

  /** Answers with a status. Once the stream has begun, the body goes out as an error inside it. */
  fail(status: number, body: unknown = { error: { message: "Failed" } }, headers: Record<string, string> = {}): void {
    const payload = typeof body === "string" ? body : JSON.stringify(body);
    if (this.#response.headersSent) this.raw(`event: error\ndata: ${payload}\n\n`);
    else this.#response.writeHead(status, { "content-type": "application/json", ...headers }).write(payload);
    this.end();
  }

  /** Drops the connection, after what has been written. */
  cut(): void {
    this.#response.socket?.destroySoon();
  }

  #choice(delta: object, reason: string | null = null): void {
    this.#chunk({ choices: [{ index: 0, delta, finish_reason: reason }] });
  }

  #chunk(fields: object): void {
    const head = { id: `chatcmpl-${this.#request.index}`, object: "chat.completion.chunk" };
    this.raw(`data: ${JSON.stringify({ ...head, model: this.#request.body.model, ...fields })}\n\n`);
  }
}

export type ProviderHandler = (request: ProviderRequest, reply: ProviderReply) => unknown;

export interface ProviderOptions {
  /** Refuses a request of more tokens, at four characters of its messages' and tools' JSON a token. */
  contextWindow?: number;
}

export interface Provider {
  baseURL: string;
  requests: ProviderRequest[];
  /** Drops open connections, and rejects if a handler threw. */
  close(): Promise<void>;
}

/** A strict model provider on a loopback port. The response stays open until the handler ends it. */
export async function startProvider(handler: ProviderHandler, options: ProviderOptions = {}): Promise<Provider> {
  const requests: ProviderRequest[] = [];
  const thrown: unknown[] = [];
  const server = createServer({ noDelay: true }, async (incoming, response) => {
    const body = await text(incoming).then(parseJson, () => undefined);
    if (!body) return void response.writeHead(400).end();
    const { url = "", headers } = incoming;
    const request: ProviderRequest = { index: requests.length, url, headers, body, closed: false, aborted: false };
    requests.push(request);
    response.on("close", () => Object.assign(request, { closed: true, aborted: !response.writableEnded }));

    const reply = new ProviderReply(response, request);
    const error = refusal(request.body, options);
    try {
      request.rejected = error?.message;
      if (error) reply.fail(400, { error: { type: "invalid_request_error", ...error } });
      else await handler(request, reply);
    } catch (cause) {
      thrown.push(cause);
      reply.cut();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    baseURL: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    requests,
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
      if (thrown.length > 0) throw thrown[0];
    },
  };
}

function refusal(body: ProviderRequest["body"], { contextWindow }: ProviderOptions) {
  const fault = historyFault(body.messages ?? []);
  if (fault) return { message: fault };
  const keywords = body.tools?.flatMap((tool) => Object.keys(tool.function?.parameters ?? {})) ?? [];
  if (keywords.some((keyword) => /^(oneOf|anyOf|allOf|\$ref)$/.test(keyword)))
    return { message: "Invalid schema for function" };
  const tokens = promptTokens(body);
  if (contextWindow === undefined || tokens <= contextWindow) return undefined;
  return {
    code: "context_length_exceeded",
    message: `This model's maximum context length is ${contextWindow} tokens. However, your messages resulted in ${tokens} tokens. Please reduce the length of the messages.`,
  };
}

function historyFault(messages: ProviderMessage[]): string | undefined {
  const seen = new Set<string>();
  const open = new Set<string>();
  let counted = 0;
  for (const [at, message] of messages.entries()) {
    const where = `messages[${at}]`;
    if (!message.content && !message.tool_calls?.length) return `${where} is empty`;
    if (message.role === "system" && at > 0) return `${where}: a system message must come first`;
    if (message.role === "tool") {
      if (!open.delete(message.tool_call_id ?? "")) return `${where} answers no open call`;
      continue;
    }
    if (open.size > 0) return `${where} comes before the result of ${[...open]}`;
    if (message.role === "user" && messages[at - 1]?.role === "tool") return `${where}: user straight after tool`;
    // As Mistral's templates count them: replies with calls and their results are passed over.
    const counts = message.role !== "system" && !message.tool_calls?.length;
    if (counts && (message.role === "user") !== (counted++ % 2 === 0)) return `${where}: roles must alternate`;
    for (const { id, function: call } of message.tool_calls ?? []) {
      if (seen.has(id)) return `${where} repeats the call id ${id}`;
      if (!/^[\w-]{1,64}$/.test(call.name)) return `${where} has a call with an invalid name`;
      if (parseJson(call.arguments)?.constructor !== Object) return `${where} has arguments that are not an object`;
      seen.add(id);
      open.add(id);
    }
  }
  if (open.size === 0 && messages.at(-1)?.role === "assistant") return "The last message is the assistant's";
  return open.size > 0 ? `No result for ${[...open]}` : undefined;
}

function promptTokens({ messages, tools }: ProviderRequest["body"]): number {
  return Math.ceil(JSON.stringify([messages, tools]).length / 4);
}

function parseJson(json: string) {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
