import * as fc from "fast-check";
import { onTestFinished } from "vitest";
import type { AssistantMessage, ModelMessage, Usage } from "../../src/kernel/events/values.ts";
import { type ChatCompletionsOptions, chatCompletionsModel } from "../../src/models/chat-completions/model.ts";
import type { Model, ModelDelta, ModelRequest, ReplyEnd, ReplySink } from "../../src/models/model.ts";
import { ModelError } from "../../src/models/model.ts";
import { ReplyBuilder } from "../../src/models/reply.ts";
import { requestReply } from "../../src/models/request.ts";
import { type ProviderHandler, type ProviderOptions, startProvider } from "../support/provider.ts";

export const HELLO: ModelMessage = { role: "user", content: "Hello" };
export const DONE = "data: [DONE]\n\n";
/** For models with a `fetch` of their own: nothing is sent to it. */
export const BASICS = { model: "test-model", contextWindow: 1000, baseURL: "http://127.0.0.1/v1" };

/** `model` as a turn or `complete` asks it, with the request repaired. */
export function repairing(model: Model): Model {
  return { ...model, generate: (request, sink) => requestReply(model, request, sink) };
}

/** Makes one request, and gives all that came of it. A `ModelError` is part of the outcome. */
export async function ask(model: Model, request: Partial<ModelRequest> = {}, sink: Partial<ReplySink> = {}) {
  const draft = new ReplyBuilder();
  const deltas: ModelDelta[] = [];
  const outcome: Partial<ReplyEnd> & { usage?: Usage; error?: ModelError } = {};
  try {
    const end = await model.generate(
      { messages: [HELLO], tools: [], settings: {}, ...request },
      {
        signal: sink.signal ?? new AbortController().signal,
        delta(delta) {
          deltas.push(delta);
          draft.add(delta);
          return sink.delta?.(delta);
        },
        usage(usage) {
          outcome.usage = usage;
        },
      },
    );
    Object.assign(outcome, end);
  } catch (error) {
    if (!(error instanceof ModelError)) throw error;
    outcome.error = error;
  }
  const message = draft.message(outcome);
  const calls = message.toolCalls.map((call) => [call.name, call.arguments]);
  return { ...outcome, message, content: message.content, reasoning: message.reasoning ?? "", calls, deltas };
}

export function resultsFor({ toolCalls }: AssistantMessage): ModelMessage[] {
  return toolCalls.map(({ id, name }) => ({ role: "tool", toolCallId: id, name, content: "Done" }));
}

/** Messages of every role in any order, with blanks, bad calls, and results that are missing or stray. */
export const anyHistory = fc
  .array(
    fc.tuple(
      fc.constantFrom("system", "user", "assistant", "calls", "unanswered", "stray"),
      fc.constantFrom("", " ", "Hi"),
    ),
  )
  .map((drawn) =>
    drawn.flatMap(([role, content], index): ModelMessage[] => {
      if (role === "system" || role === "user") return [{ role, content }];
      const toolCalls = role === "assistant" ? [] : [{ id: `call_${index}`, name: content, arguments: content }];
      const reply: AssistantMessage = { role: "assistant", content, toolCalls };
      const results = resultsFor(reply).map((result) => ({ ...result, content }));
      return role === "stray" ? results : role === "calls" ? [reply, ...results] : [reply];
    }),
  );

export function sse(...chunks: unknown[]): string {
  return chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join("");
}

/** A Chat Completions chunk. */
export function delta(fields: object, finish_reason: string | null = null) {
  return { choices: [{ index: 0, delta: fields, finish_reason }] };
}

/** A `fetch` that answers every request with these pieces, one a read, and keeps the bodies that it was sent. */
export function answering(body: string | Uint8Array[], init?: ResponseInit) {
  const sent: ReturnType<typeof JSON.parse>[] = [];
  const fetch = async (_url: string, request: RequestInit) => {
    sent.push(await new Response(request.body).json());
    const pieces = typeof body === "string" ? [new TextEncoder().encode(body)] : [...body];
    const stream = new ReadableStream({
      pull: (controller) => (pieces.length > 0 ? controller.enqueue(pieces.shift()) : controller.close()),
    });
    return new Response(stream, init);
  };
  return { fetch, sent };
}

/** `text` as bytes, in pieces of the sizes that `nextSize` gives. */
export function split(text: string, nextSize: () => number): Uint8Array[] {
  const bytes = new TextEncoder().encode(text);
  const pieces = [];
  for (let at = 0; at < bytes.length; ) {
    const end = at + nextSize();
    pieces.push(bytes.slice(at, end));
    at = end;
  }
  return pieces;
}

/** A Chat Completions model on a loopback provider that lasts as long as the test. */
export async function serve(
  handler: ProviderHandler,
  options: Partial<ChatCompletionsOptions> = {},
  limits?: ProviderOptions,
) {
  const provider = await startProvider(handler, limits);
  onTestFinished(() => provider.close());
  return { provider, model: chatCompletionsModel({ ...BASICS, baseURL: provider.baseURL, ...options }) };
}
