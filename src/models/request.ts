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

/** Every model takes this limit on its output. */
const SAFE_OUTPUT_TOKENS = 4_096;

/**
 * Makes one attempt at a reply. Every request to a model goes through here: it is repaired into a shape that strict
 * servers take, it is held to the model's time-outs, and reasoning that is written into the text comes out as reasoning.
 */
export function requestReply(model: Model, request: ModelRequest, sink: ReplySink): Promise<ReplyEnd> {
  const { isLimitImposed, settings } = request;
  const reply = send(model, request, sink);
  if (!isLimitImposed || (settings.maxOutputTokens ?? 0) <= SAFE_OUTPUT_TOKENS) return reply;
  // Nobody chose this limit for this model, so it may be what is refused. Finding out costs nothing.
  return reply.catch((error: unknown) => {
    if (!(error instanceof ModelError && mayRejectField(error))) throw error;
    return send(model, { ...request, settings: { ...settings, maxOutputTokens: SAFE_OUTPUT_TOKENS } }, sink);
  });
}

/** Whether the provider may have rejected one of the request's fields, so that a request without it could pass. */
export function mayRejectField({ code, refused, filtered }: ModelError): boolean {
  return code === "provider_rejected" && refused && !filtered;
}

async function send(model: Model, given: ModelRequest, sink: ReplySink): Promise<ReplyEnd> {
  const request = { ...given, messages: repairHistory(given.messages, model), tools: given.tools.map(repairTool) };
  const think = new ThinkSplitter(model.thinkTag);
  let hasStarted = false;
  const pass = (delta: ModelDelta): void | Promise<void> => {
    hasStarted = true;
    return sink.delta(delta);
  };
  const splitting: ReplySink = {
    signal: sink.signal,
    usage: (usage) => sink.usage(usage),
    delta(delta) {
      const deltas = think.split(delta);
      return deltas ? deliver(deltas, { delta: pass }) : pass(delta);
    },
  };
  const end = await withTimeouts(model, splitting, (timed) =>
    model.opensFiles || !request.messages.some(hasStoredFile)
      ? model.generate(request, timed)
      : withInlineFiles(request, timed.signal).then((inline) => model.generate(inline, timed)),
  );
  const waiting = deliver(think.flush(), { delta: pass });
  if (waiting) await abortable(waiting, sink.signal);
  // This is how Claude and Gemini refuse a prompt, also after some text or inside a call. Kept as a reply, it would pass
  // for a whole answer, and its cause would stay in the history to cut off every later reply.
  if (end.finishReason === "content_filter") throw filterError(hasStarted);
  return end;
}

/** A reply that had started is billed, although it is cut off. */
export function filterError(hasStarted: boolean): ModelError {
  const message = `The model provider's filter ${hasStarted ? "cut off" : "withheld"} the reply.`;
  return new ModelError("provider_rejected", message, { reported: true, filtered: true, refused: !hasStarted });
}

/** Whether a delta has a word or a call in it. */
export function isAnswer({ kind, content }: ModelDelta): boolean {
  return kind === "toolCall" || (kind === "text" && /\S/.test(content));
}

/** One whole reply. `usage` includes the attempts that failed before it. */
export interface Completion {
  message: AssistantMessage;
  finishReason: FinishReason;
  usage: Usage;
  sources?: Source[];
}

/**
 * Gets one whole reply outside any conversation, with the model's retries and fallbacks.
 * `onUsage` hears of each attempt's tokens, so that they can be counted even if this rejects.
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

/** The same, with `around` called for each attempt. */
export async function completeWatched(
  model: Model,
  request: ModelRequest,
  signal: AbortSignal,
  around: Middleware<{ model: Model; request: ModelRequest; tally: Tally }>,
): Promise<Completion> {
  const attempts = new Attempts(model);
  /** What the attempts before this one used. */
  let failed = NO_USAGE;
  /** The fields that the current model goes without, once it has rejected a request that had them. */
  let withoutFields: readonly string[] = [];
  for (;;) {
    signal.throwIfAborted();
    const asked = attempts.model;
    const reply = new ReplyBuilder();
    const tally = new Tally(asked, {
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
      await around({ model: asked, request: sent, tally }, async (allowed) => {
        signal.throwIfAborted();
        tally.sent(allowed.request.settings);
        end = await requestReply(asked, allowed.request, sink).catch((error: unknown) => {
          tally.failed(error);
          throw error;
        });
        tally.ended();
      });
      const { finishReason, sources } = end;
      const message = { ...reply.message(end), ...(finishReason === "paused" && { paused: true }) };
      return { message, finishReason, usage: addUsage(failed, tally.spent), ...(sources && { sources }) };
    } catch (error) {
      failed = addUsage(failed, tally.spent);
      signal.throwIfAborted();
      if (!(error instanceof ModelError)) throw error;
      if (withoutFields.length === 0 && mayRejectField(error)) {
        withoutFields = asked.addedFields?.(sent) ?? [];
        if (withoutFields.length > 0) continue;
      }
      delayMs = attempts.next(error);
      if (delayMs === undefined) throw error;
      if (attempts.model !== asked) withoutFields = [];
    }
    await sleep(delayMs, signal);
  }
}

/** An estimate of a request's input. */
export function requestTokens({ messages, tools }: ModelRequest): number {
  const toolTokens = tools.length > 0 ? estimateTokens(JSON.stringify(tools)) : 0;
  return messages.reduce((sum, message) => sum + messageTokens(message, estimateTokens), toolTokens);
}
