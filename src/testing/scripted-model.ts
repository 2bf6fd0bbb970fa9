import type { MaybePromise } from "../common/async.ts";
import type { FinishReason, Usage } from "../kernel/events/values.ts";
import { type Model, ModelError, type ModelRequest } from "../models/model.ts";

/** One reply of a scripted model. A string is its text, and an `Error` is thrown. */
export type ScriptedReply =
  | string
  | Error
  | {
      /** A string streams word by word. An iterable gives the deltas, at its own pace if it is async. */
      content?: string | Iterable<string> | AsyncIterable<string>;
      reasoning?: string;
      /** `arguments` is sent as JSON, unless it is a string. */
      toolCalls?: { name: string; arguments?: unknown }[];
      finishReason?: FinishReason;
      /** By default the model reports no usage, and the agent estimates it. */
      usage?: Usage;
      /** Thrown after the rest of the reply has streamed. */
      error?: Error;
    };

/** Returns the reply to a request. `index` counts the model's requests from 0. */
export type ScriptFunction = (
  request: ModelRequest,
  info: { index: number; signal: AbortSignal },
) => MaybePromise<ScriptedReply>;

/** A model that follows a script, and keeps the requests that it got. */
export interface ScriptedModel extends Model {
  readonly requests: ModelRequest[];
}

/**
 * A model for tests. It gives the listed replies in order, or calls a function for each request. Its retries have no
 * delay.
 *
 * @example
 * const model = scriptedModel([{ toolCalls: [{ name: "add", arguments: { a: 2, b: 3 } }] }, "It is 5."]);
 */
export function scriptedModel(
  script: readonly (ScriptedReply | ScriptFunction)[] | ScriptFunction,
  options: Partial<Omit<Model, "generate">> = {},
): ScriptedModel {
  const requests: ModelRequest[] = [];
  return {
    name: "scripted",
    contextWindow: 128_000,
    retry: { baseDelayMs: 0 },
    ...options,
    requests,
    async generate(request, sink) {
      const index = requests.push(request) - 1;
      const entry = typeof script === "function" ? script : script[index];
      const given = typeof entry === "function" ? await entry(request, { index, signal: sink.signal }) : entry;
      if (given === undefined)
        throw new ModelError("provider_rejected", `The script has no reply for request ${index + 1}.`, {
          refused: true,
        });
      if (given instanceof Error) throw given;

      const {
        content = [],
        reasoning,
        toolCalls = [],
        finishReason,
        usage,
        error,
      } = typeof given === "string" ? textReply(given) : given;
      if (reasoning) await sink.delta({ kind: "reasoning", content: reasoning });
      for await (const piece of typeof content === "string" ? content.split(/(?<=\s)(?=\S)/) : content) {
        sink.signal.throwIfAborted();
        await sink.delta({ kind: "text", content: piece });
      }
      for (const [position, { name, arguments: given = {} }] of toolCalls.entries()) {
        await sink.delta({
          kind: "toolCall",
          index: position,
          name,
          content: typeof given === "string" ? given : JSON.stringify(given),
        });
      }
      if (usage) sink.usage(usage);
      if (error) throw error;
      return { finishReason: finishReason ?? (toolCalls.length > 0 ? "tool_calls" : "stop") };
    },
  };
}

function textReply(content: string): Exclude<ScriptedReply, string | Error> {
  return { content };
}
