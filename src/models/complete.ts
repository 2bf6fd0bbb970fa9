import { sleep } from "../common/async.ts";
import { type AssistantMessage, addUsage, type FinishReason, NO_USAGE, type Usage } from "../events/values.ts";
import { Attempts, type Model, ModelError, type ModelRequest } from "./model.ts";
import { ReplyBuilder } from "./reply.ts";
import { estimateTokens, messageTokens, usageOf } from "./tokens.ts";

/** One whole reply. `usage` includes the attempts that failed before it. */
export interface Completion {
  message: AssistantMessage;
  finishReason: FinishReason;
  usage: Usage;
}

/**
 * Gets one whole reply outside any conversation, with the model's retries and fallbacks.
 * `onUsage` hears of each attempt's tokens, so that they can be counted even if this rejects.
 *
 * @example
 * const messages = [{ role: "user", content: "Name this conversation: …" }] as const;
 * const { message } = await complete(model, { messages, tools: [], settings: {} });
 */
export async function complete(
  model: Model,
  request: ModelRequest,
  signal: AbortSignal = new AbortController().signal,
  onUsage?: (usage: Usage) => void,
): Promise<Completion> {
  const attempts = new Attempts(model);
  let usage = NO_USAGE;
  for (;;) {
    signal.throwIfAborted();
    const reply = new ReplyBuilder();
    let reported: Usage | undefined;
    let isCurrent = false;
    const count = (): void => {
      const estimateInput = (): number => requestTokens(request);
      const estimateOutput = (): number => messageTokens(reply.message(), estimateTokens);
      const used = usageOf({ model: attempts.model.name, reported, isCurrent, estimateInput, estimateOutput });
      usage = addUsage(usage, used);
      onUsage?.(used);
    };
    try {
      const { finishReason, providerState } = await attempts.model.generate(request, {
        signal,
        delta: (delta) => {
          reply.add(delta);
          isCurrent = false;
        },
        usage: (report) => {
          reported = report;
          isCurrent = true;
        },
      });
      isCurrent = true;
      count();
      return { message: { ...reply.message(), ...(providerState && { providerState }) }, finishReason, usage };
    } catch (error) {
      if (reported || !(error instanceof ModelError && error.refused)) count();
      const delayMs = error instanceof ModelError && !signal.aborted ? attempts.next(error) : undefined;
      if (delayMs === undefined) throw error;
      await sleep(delayMs, signal);
    }
  }
}

function requestTokens({ messages, tools }: ModelRequest): number {
  const toolTokens = tools.length > 0 ? estimateTokens(JSON.stringify(tools)) : 0;
  return messages.reduce((sum, message) => sum + messageTokens(message, estimateTokens), toolTokens);
}
