import * as z from "zod";
import { abortable } from "../../common/async.ts";
import { clone } from "../../common/json.ts";
import type { AiMessage, ReplyPayload, SuppliedMessage } from "../../definition/hooks.ts";
import type { Desc } from "../../events/schema.ts";
import { type FinishReason, NO_USAGE, ToolCall, type Usage } from "../../events/values.ts";
import type { Model, ModelDelta, ModelRequest, ReplyEnd } from "../../models/model.ts";
import { ModelError } from "../../models/model.ts";
import { newToolCallId, ReplyBuilder } from "../../models/reply.ts";
import { usageOf } from "../../models/tokens.ts";
import { type Span, traced } from "../host.ts";
import { DeltaStream } from "./delta-stream.ts";
import { Phase } from "./phase.ts";
import type { OpenRequest, Run } from "./run.ts";
import { Scope } from "./scope.ts";

const Supplied = z.object({
  content: z.string(),
  toolCalls: z.array(ToolCall.partial({ id: true })).default([]),
  reasoning: z.string().optional(),
});

/** A hook's message, checked. A call keeps its id only if that is one of `ours`, and only once. */
function checkedMessage(message: SuppliedMessage, ours: ToolCall[]): AiMessage {
  const { toolCalls, ...rest } = Supplied.parse(message);
  const ids = new Set(ours.map(({ id }) => id));
  return {
    ...rest,
    toolCalls: toolCalls.map(({ id = "", ...call }) => ({ id: ids.delete(id) ? id : newToolCallId(), ...call })),
  };
}

/** The whole reply as `onAiMessage` leaves it. */
async function reviewed(run: Run, phase: Phase, reply: ReplyPayload): Promise<AiMessage> {
  if (!run.agent.hooks.has("aiMessage")) return reply.message;
  const { message } = await run.agent.hooks.run("aiMessage", phase, clone(reply), (returned, payload) => {
    payload.message = checkedMessage({ toolCalls: payload.message.toolCalls, ...returned }, payload.message.toolCalls);
  });
  return checkedMessage(message, reply.message.toolCalls);
}

/** Stores a hook's message in place of a reply of the model. */
export async function injectReply(run: Run, phase: Phase, supplied: SuppliedMessage | string): Promise<void> {
  const given = checkedMessage(typeof supplied === "string" ? { content: supplied } : supplied, []);
  const finishReason = given.toolCalls.length > 0 ? "tool_calls" : "stop";
  const message = await reviewed(run, phase, { message: given, finishReason, usage: NO_USAGE });
  run.stage({ type: "AssistantMessage", ...message, finishReason });
}

/** One request to a model, from its first delta to its `AssistantMessage`. */
export class Request implements OpenRequest {
  readonly #run: Run;
  readonly #phase: Phase;
  readonly #model: Model;
  readonly #inputTokens: number;
  readonly #id = crypto.randomUUID();
  readonly #draft = new ReplyBuilder();
  readonly #deltas: DeltaStream;
  #reported: Usage | undefined;
  #refused = false;
  #reasoningEdited = false;
  #reportIsCurrent = false;
  /** The handlers of `onAfterModelInvocation` that have been called. */
  readonly #observers = new Set<unknown>();
  /** Set once nothing can change the reply any more. */
  #whole: Desc<"AssistantMessage"> | undefined;

  constructor(run: Run, phase: Phase, model: Model, inputTokens: number) {
    this.#run = run;
    this.#phase = phase;
    this.#model = model;
    this.#inputTokens = inputTokens;
    this.#deltas = new DeltaStream(run.log.feed, { id: this.#id, turn: run.turnId }, run.agent.limits.deltaMergeMs);
  }

  /** What the request has cost so far. It is nothing only if the provider turned it away. */
  get usage(): Usage | undefined {
    if (this.#refused && !this.#reported) return undefined;
    return usageOf({
      model: this.#model.name,
      reported: this.#reported,
      isCurrent: this.#reportIsCurrent,
      estimateInput: () => this.#inputTokens,
      estimateOutput: () => this.#run.agent.tokensOf(this.#draft.message()),
    });
  }

  /** Makes the request and stages the reply. Whatever it throws, `onAfterModelInvocation` has had its turn. */
  async perform(request: ModelRequest): Promise<void> {
    const run = this.#run;
    const { name, provider = "unknown" } = this.#model;
    const attributes = {
      "gen_ai.provider.name": provider,
      "gen_ai.request.model": name,
      "gen_ai.request.stream": true,
    };
    run.request = this;
    try {
      const end = await traced(run.runner.host, "chat", name, attributes, (span) => this.#stream(request, span));
      this.#whole = await this.#finish(end);
    } catch (error) {
      run.check();
      this.#refused = error instanceof ModelError && error.refused;
      await this.#observe(this.#phase, "error");
      throw error;
    }
    await this.#observe(this.#phase, this.#whole.finishReason);
    run.stage(this.#whole, this.#id);
    run.request = undefined;
  }

  settle(cancelled: boolean): Usage | undefined {
    const { log, turnId } = this.#run;
    const { content, reasoning } = this.#draft;
    const { usage } = this;
    this.#deltas.flush();
    this.#observeLate();
    const partial = cancelled && (content || reasoning) !== "";
    const message: Desc<"AssistantMessage"> | undefined =
      this.#whole ??
      (partial
        ? {
            type: "AssistantMessage",
            content,
            toolCalls: [],
            reasoning: reasoning || undefined,
            finishReason: "cancelled",
            usage,
          }
        : undefined);
    if (!message) return usage;
    log.stage(message, { turn: turnId, id: this.#id });
    return undefined;
  }

  async #stream(request: ModelRequest, span: Span | undefined): Promise<ReplyEnd> {
    const { signal, agent } = this.#run;
    const delta = agent.hooks.has("modelInvocation") ? this.#filter.bind(this) : this.#add.bind(this);
    const usage = (reported: Usage): void => {
      this.#reported = reported;
      this.#reportIsCurrent = true;
    };
    try {
      const end = await abortable(this.#model.generate(request, { signal, delta, usage }), signal);
      this.#reportIsCurrent = true;
      span?.setAttributes({ "gen_ai.response.finish_reasons": [end.finishReason] });
      return end;
    } finally {
      this.#deltas.flush();
      span?.setAttributes({
        "gen_ai.response.model": this.#reported?.model,
        "gen_ai.usage.input_tokens": this.#reported?.inputTokens,
        "gen_ai.usage.output_tokens": this.#reported?.outputTokens,
        "gen_ai.usage.cache_read.input_tokens": this.#reported?.cachedInputTokens,
        "gen_ai.usage.reasoning.output_tokens": this.#reported?.reasoningTokens,
      });
    }
  }

  #add(delta: ModelDelta): void {
    this.#run.check();
    this.#reportIsCurrent = false;
    this.#deltas.add(delta, this.#draft.add(delta));
  }

  async #filter(given: ModelDelta): Promise<void> {
    this.#run.check();
    const { delta } = await this.#run.agent.hooks.run(
      "modelInvocation",
      this.#phase,
      { delta: { ...given } },
      (returned, payload) => {
        payload.delta = { ...payload.delta, content: returned.content };
      },
    );
    if (typeof delta.content !== "string")
      throw new TypeError("onModelInvocation must leave `delta.content` a string.");
    if (given.kind === "reasoning" && delta.content !== given.content) this.#reasoningEdited = true;
    this.#add({ ...given, content: delta.content });
  }

  async #finish({ finishReason, providerState }: ReplyEnd): Promise<Desc<"AssistantMessage">> {
    const reply = this.#payload(finishReason);
    // Blank arguments mean `{}`, but not when the token limit came before their first character.
    const last = reply.message.toolCalls.at(-1);
    if (finishReason === "length" && last?.arguments.trim() === "") last.arguments = "{";
    const message = await reviewed(this.#run, this.#phase, reply);
    const edited = this.#reasoningEdited || message.reasoning !== reply.message.reasoning;
    const state = providerState && edited ? { ...providerState, quoted: undefined } : providerState;
    return { type: "AssistantMessage", ...message, finishReason, usage: reply.usage, providerState: state };
  }

  #payload(finishReason: FinishReason): ReplyPayload {
    const { content, toolCalls, reasoning } = this.#whole ?? this.#draft.message();
    return {
      message: { content, toolCalls, reasoning },
      finishReason,
      usage: this.usage ?? { ...NO_USAGE, model: this.#model.name },
    };
  }

  async #observe(phase: Phase, finishReason: FinishReason): Promise<void> {
    const { hooks } = this.#run.agent;
    if (!hooks.has("after:modelInvocation")) return;
    const scope = { context: phase.context, check: () => phase.check(), called: this.#observers };
    await hooks.run("after:modelInvocation", scope, clone(this.#payload(finishReason)));
  }

  /** The turn's end waits for no user code, so handlers that are still owed run after it. Their writes are a commit of their own. */
  #observeLate(): void {
    const { runner, turnId, user, message, step, agent } = this.#run;
    if (!agent.hooks.has("after:modelInvocation", this.#observers)) return;
    const scope = new Scope(runner, turnId, user, message);
    scope.step = step;
    runner.holdNextTurn(async () => {
      const phase = new Phase(scope);
      try {
        await this.#observe(phase, this.#whole?.finishReason ?? "cancelled");
      } catch (error) {
        if (!scope.halt) throw error;
      } finally {
        scope.close();
        phase.end();
      }
    });
  }
}
