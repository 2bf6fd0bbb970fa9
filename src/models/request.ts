import { abortable, sleep } from "../common/async.ts";
import type { Middleware } from "../common/middleware.ts";
import {
  type AssistantMessage,
  addUsage,
  type FinishReason,
  NO_USAGE,
  type Source,
  type Usage,
} from "../kernel/events/values.ts";
import { Attempts } from "./attempts.ts";
import { hasStoredFile, withInlineFiles } from "./files.ts";
import { repairHistory } from "./history.ts";
import {
  deliver,
  type Model,
  type ModelDelta,
  ModelError,
  type ModelRequest,
  type ReplyEnd,
  type ReplySink,
} from "./model.ts";
import { ReplyBuilder } from "./reply.ts";
import { Tally } from "./tally.ts";
import { ThinkSplitter } from "./think.ts";
import { withTimeouts } from "./timeouts.ts";
import { estimateTokens, messageTokens } from "./tokens.ts";
import { repairTool } from "./tool-schema.ts";

/** An output limit that every model accepts. */
const SAFE_OUTPUT_TOKENS = 4_096;

/**
 * Makes one attempt at a reply. Every model request goes through this function, which repairs the request for strict
 * servers, enforces the model's timeouts, and turns `<think>` blocks in the text into reasoning.
 */
export function requestReply(model: Model, request: ModelRequest, sink: ReplySink): Promise<ReplyEnd> {
  const { isLimitImposed, settings } = request;
  const reply = send(model, request, sink);
  if (!isLimitImposed || (settings.maxOutputTokens ?? 0) <= SAFE_OUTPUT_TOKENS) return reply;
  // The limit was not chosen for this model, so it may be what the provider rejects. A rejected request is not billed,
  // so trying again with a safe limit costs nothing.
  return reply.catch((error: unknown) => {
    if (!(error instanceof ModelError && mayRejectField(error))) throw error;
    return send(model, { ...request, settings: { ...settings, maxOutputTokens: SAFE_OUTPUT_TOKENS } }, sink);
  });
}

/** Whether the provider may have rejected one of the request's fields, so that a request without it could succeed. */
export function mayRejectField({ code, refused, filtered }: ModelError): boolean {
  return code === "provider_rejected" && refused && !filtered;
}

async function send(model: Model, given: ModelRequest, sink: ReplySink): Promise<ReplyEnd> {
  const request = { ...given, messages: repairHistory(given.messages, model), tools: given.tools.map(repairTool) };
  const think = new ThinkSplitter(model.thinkTag);
  let hasStarted = false;
  const forward = (delta: ModelDelta): void | Promise<void> => {
    hasStarted = true;
    return sink.delta(delta);
  };
  const splitting: ReplySink = {
    signal: sink.signal,
    usage: (usage) => sink.usage(usage),
    delta(delta) {
      const deltas = think.split(delta);
      return deltas ? deliver(deltas, { delta: forward }) : forward(delta);
    },
  };
  const end = await withTimeouts(model, splitting, (timed) =>
    model.opensFiles || !request.messages.some(hasStoredFile)
      ? model.generate(request, timed)
      : withInlineFiles(request, timed.signal).then((inline) => model.generate(inline, timed)),
  );
  const waiting = deliver(think.flush(), { delta: forward });
  if (waiting) await abortable(waiting, sink.signal);
  // Claude and Gemini refuse a prompt with this finish reason, even after some text or in the middle of a call. If the
  // reply were kept, it would look like a complete answer, and the content that caused the refusal would stay in the
  // history and cut off every later reply.
  if (end.finishReason === "content_filter") throw filterError(hasStarted);
  return end;
}

/** The error for a filtered reply. If the reply had started, it is billed even though it was cut off. */
export function filterError(hasStarted: boolean): ModelError {
  const message = `The model provider's filter ${hasStarted ? "cut off" : "withheld"} the reply.`;
  return new ModelError("provider_rejected", message, { reported: true, filtered: true, refused: !hasStarted });
}

/** Whether a delta has visible text or a tool call. */
export function isAnswer({ kind, content }: ModelDelta): boolean {
  return kind === "toolCall" || (kind === "text" && /\S/.test(content));
}

/** The result of `complete`: one whole reply. `usage` includes the failed attempts before it. */
export interface Completion {
  message: AssistantMessage;
  finishReason: FinishReason;
  usage: Usage;
  sources?: Source[];
}

/**
 * Requests one whole reply outside any conversation, with the model's retries and fallbacks. `onUsage` is called with
 * each attempt's tokens, so that they can be counted even if the promise rejects.
 *
 * @example
 * const messages = [{ role: "user", content: "Name this conversation: …" }] as const;
 * const { message } = await complete(model, { messages, tools: [], settings: {} });
 */
export function complete(
  model: Model,
  request: ModelRequest,
  signal: AbortSignal = new AbortController().signal,
  onUsage?: (usage: Usage) => void,
): Promise<Completion> {
  return completeWatched(model, request, signal, async (call, send) => {
    try {
      await send(call);
    } finally {
      const usage = call.tally.spent;
      if (usage) onUsage?.(usage);
    }
  });
}

/** Like `complete`, but runs each attempt through the middleware `around`. */
export async function completeWatched(
  model: Model,
  request: ModelRequest,
  signal: AbortSignal,
  around: Middleware<{ model: Model; request: ModelRequest; tally: Tally }>,
): Promise<Completion> {
  const attempts = new Attempts(model);
  /** The usage of the earlier attempts. */
  let failedUsage = NO_USAGE;
  /** The optional fields to leave out, after the current model has rejected a request that had them. */
  let withoutFields: readonly string[] = [];
  for (;;) {
    signal.throwIfAborted();
    const currentModel = attempts.model;
    const reply = new ReplyBuilder();
    const tally = new Tally(currentModel, {
      input: () => requestTokens(request),
      output: () => messageTokens(reply.message(), estimateTokens),
    });
    const sink: ReplySink = {
      signal,
      delta(delta) {
        reply.add(delta);
        tally.streamed();
      },
      usage: (usage) => tally.report(usage),
    };
    const sent = { ...request };
    if (withoutFields.length > 0) sent.withoutFields = [...(sent.withoutFields ?? []), ...withoutFields];
    let end: ReplyEnd = { finishReason: "error" };
    let delayMs: number | undefined;
    try {
      await around({ model: currentModel, request: sent, tally }, async (allowed) => {
        signal.throwIfAborted();
        tally.sent(allowed.request.settings);
        end = await requestReply(currentModel, allowed.request, sink).catch((error: unknown) => {
          tally.failed(error);
          throw error;
        });
        tally.ended();
      });
      const { finishReason, sources } = end;
      const message = { ...reply.message(end), ...(finishReason === "paused" && { paused: true }) };
      return { message, finishReason, usage: addUsage(failedUsage, tally.spent), ...(sources && { sources }) };
    } catch (error) {
      failedUsage = addUsage(failedUsage, tally.spent);
      signal.throwIfAborted();
      if (!(error instanceof ModelError)) throw error;
      if (withoutFields.length === 0 && mayRejectField(error)) {
        withoutFields = currentModel.addedFields?.(sent) ?? [];
        if (withoutFields.length > 0) continue;
      }
      delayMs = attempts.next(error);
      if (delayMs === undefined) throw error;
      if (attempts.model !== currentModel) withoutFields = [];
    }
    await sleep(delayMs, signal);
  }
}

/** Estimates a request's input tokens. */
export function requestTokens({ messages, tools }: ModelRequest): number {
  const toolTokens = tools.length > 0 ? estimateTokens(JSON.stringify(tools)) : 0;
  return messages.reduce((sum, message) => sum + messageTokens(message, estimateTokens), toolTokens);
}
