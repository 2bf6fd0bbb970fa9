// Sends one request to the model, streams the deltas to followers, and builds the reply.

import { within } from "../../common/async.ts";
import { canonicalText, clone } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { CUT_SHORT_GRACE_MS } from "../../common/limits.ts";
import type { Model, ModelDelta, ModelRequest, ReplyEnd, ReplySink } from "../../models/model.ts";
import { ReplyBuilder, revised } from "../../models/reply.ts";
import { isAnswer, type requestReply } from "../../models/request.ts";
import { Tally } from "../../models/tally.ts";
import { meantTool, nearestTools } from "../calls/tool-names.ts";
import type { AiMessage, ReplyPayload } from "../definition/hooks.ts";
import type { Deltas } from "../definition/output-filter.ts";
import { unlessStopped } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import { addSources, type FinishReason, NO_USAGE, type ToolCall, type ToolSpec, type Usage } from "../events/values.ts";
import { type TraceSpan, traced } from "../host.ts";
import { DeltaStream } from "../log/feed.ts";
import { isFinal } from "../log/fold.ts";
import type { PlacedEvent } from "../log/log.ts";
import { RequestRefused, sendRequest } from "../model-request.ts";
import { Phase } from "../phase/phase.ts";
import { filteredReply, isCutOff, reviewed } from "./review.ts";
import type { OpenRequest, Turn } from "./turn.ts";

/** The fields of a reply that record how its request or its text was changed. */
type ChangeMarks = Pick<Desc<"AssistantMessage">, "edited" | "without" | "revised">;

interface RequestInput {
  model: Model;
  config: ModelRequest;
  /** The tools that the reply may call. */
  offered: readonly ToolSpec[];
  send: typeof requestReply;
  /** An estimate of the request's size. */
  inputTokens: number;
  /** The pruning events for this request. They are stored only if all or part of the reply is stored. */
  pruning: PlacedEvent[];
}

interface Reply {
  id: string;
  desc: Desc<"AssistantMessage">;
}

/** One request to a model, from its first delta to its `AssistantMessage`. */
export class ReplyRequest implements OpenRequest {
  readonly #turn: Turn;
  readonly #phase: Phase;
  readonly #input: RequestInput;
  readonly #tally: Tally;
  readonly #id = crypto.randomUUID();
  readonly #reply = new ReplyBuilder();
  readonly #marks: ChangeMarks;
  #deltas: Deltas | undefined;
  /** Resolves once deltas may be sent to followers. */
  #deltasReady: Promise<void> | undefined;
  /** The deltas that arrived before `#deltasReady` resolved. */
  readonly #heldDeltas: Parameters<DeltaStream["add"]>[] = [];
  /** The latest tool name that was looked up, since every delta of a call repeats the name. */
  #lastName: { given: string; meant: string } | undefined;
  #hasFailed = false;
  /**
   * The model has not finished its text, so the output filters must not release the text that they are holding back.
   */
  #isCut = true;
  /** The model has produced text or a call, even if a hook then removed it. */
  #hasAnswered = false;
  /** The handlers of `onAfterModelInvocation` that have been called. */
  readonly #calledHandlers = new Set<unknown>();
  /** The finished reply. It is set once no hook can change the reply any more. */
  #finished: Desc<"AssistantMessage"> | undefined;

  constructor(turn: Turn, phase: Phase, input: RequestInput, marks: ChangeMarks) {
    this.#marks = marks;
    this.#turn = turn;
    this.#phase = phase;
    this.#input = input;
    this.#tally = new Tally(input.model, {
      input: () => input.inputTokens,
      output: () => turn.agent.tokensOf(this.#reply.message()),
    });
  }

  /** The request's usage. It is undefined only if the request was not sent, or if the provider rejected it. */
  get usage(): Usage | undefined {
    return this.#tally.spent;
  }

  /**
   * Sends the request. Returns the reply and the request as it was `sent`, or the refusal if middleware did not allow
   * the request. If the request fails after it was sent, `onAfterModelInvocation` runs before this method throws.
   */
  async perform(): Promise<{ reply: Reply; isEmpty: boolean; sent: ModelRequest } | RequestRefused> {
    const turn = this.#turn;
    const { model, config, inputTokens } = this.#input;
    const take = turn.agent.hooks.has("modelInvocation") ? this.#filter.bind(this) : this.#add.bind(this);
    const delta: ReplySink["delta"] = (given) => take(this.#withToolName(given));
    const outgoing = {
      id: crypto.randomUUID(),
      kind: "reply" as const,
      phase: this.#phase,
      signal: () => turn.life.signal,
      inputTokens,
      call: { model, request: config, tally: this.#tally },
      spent: () => this.usage,
    };
    let sent = config;
    let end: ReplyEnd = { finishReason: "error" };
    try {
      await sendRequest(turn.runtime, outgoing, async ({ call }) => {
        turn.life.check();
        turn.request = this;
        sent = call?.request ?? config;
        end = await this.#stream(sent, delta);
      });
      this.#finished = await this.#finish(end);
    } catch (error) {
      turn.life.check();
      if (error instanceof RequestRefused && error.requestId === outgoing.id) return error;
      this.#hasFailed = true;
      if (turn.request === this) await this.#runAfterHook(this.#phase, "error");
      throw error;
    }
    const desc = this.#finished;
    await this.#runAfterHook(this.#phase, desc.finishReason);
    const isEmpty = !this.#hasAnswered && isFinal(desc) && !/\S/.test(desc.content);
    return { reply: { desc, id: this.#id }, isEmpty, sent };
  }

  /**
   * Followers must get the earlier events before the deltas, so the deltas are held until those events are committed.
   */
  async #beginDeltas(): Promise<void> {
    const turn = this.#turn;
    await turn.commit();
    const { limits, outputFilter, replyFormat } = turn.agent;
    const stream = new DeltaStream(turn.log.feed, { id: this.#id, turn: turn.id }, limits.deltaMergeMs);
    const deltas = outputFilter?.deltas(stream, replyFormat) ?? stream;
    this.#deltas = deltas;
    for (const held of this.#heldDeltas.splice(0)) deltas.add(...held);
  }

  /** Called when the turn ends during the request. Returns the events to store or, if there are none, the usage. */
  settle(cancelled: boolean): { events?: PlacedEvent[]; usage?: Usage } {
    const { usage } = this;
    this.#deltas?.end?.(this.#isCut);
    this.#runAfterHookLate();
    const message = this.#finished ?? (cancelled && !this.#hasFailed ? this.#cancelledReply(usage) : undefined);
    return message ? { events: [...this.#input.pruning, { desc: message, id: this.#id }] } : { usage };
  }

  /** The partial reply to store after a cancel, or undefined if the output filters leave no text and no reasoning. */
  #cancelledReply(usage: Usage | undefined): Desc<"AssistantMessage"> | undefined {
    const { content, reasoning } = this.#reply.message();
    const part = { content, toolCalls: [], reasoning, finishReason: "cancelled" as const };
    const desc = { type: "AssistantMessage" as const, ...part, ...this.#marks, usage };
    const kept = filteredReply(desc, this.#turn.agent, this.#isCut);
    return kept.content || kept.reasoning ? kept : undefined;
  }

  #stream(request: ModelRequest, delta: ReplySink["delta"]): Promise<ReplyEnd> {
    const { name, provider = "unknown" } = this.#input.model;
    const attributes = {
      "gen_ai.provider.name": provider,
      "gen_ai.request.model": name,
      "gen_ai.request.stream": true,
    };
    return traced(this.#turn.runtime.host, "chat", name, attributes, (span) => this.#send(request, delta, span));
  }

  async #send(request: ModelRequest, delta: ReplySink["delta"], span: TraceSpan | undefined): Promise<ReplyEnd> {
    const { signal } = this.#turn.life;
    const tally = this.#tally;
    tally.sent(request.settings);
    try {
      const end = await this.#input.send(this.#input.model, request, {
        signal,
        delta,
        usage: (usage) => tally.report(usage),
      });
      tally.ended();
      this.#isCut = isCutOff(end.finishReason);
      span?.setAttributes({ "gen_ai.response.finish_reasons": [end.finishReason] });
      return end;
    } catch (error) {
      tally.failed(error);
      throw error;
    } finally {
      if (!this.#deltas) await this.#deltasReady;
      this.#deltas?.end?.(this.#isCut);
      span?.setAttributes({
        "gen_ai.response.model": tally.reported?.model,
        "gen_ai.usage.input_tokens": tally.reported?.inputTokens,
        "gen_ai.usage.output_tokens": tally.reported?.outputTokens,
        "gen_ai.usage.cache_read.input_tokens": tally.reported?.cachedInputTokens,
        "gen_ai.usage.reasoning.output_tokens": tally.reported?.reasoningTokens,
      });
    }
  }

  /** Corrects a misspelled tool name before hooks and clients see it, such as `Get_Weather` to `get_weather`. */
  #withToolName(delta: ModelDelta): ModelDelta {
    if (delta.kind !== "toolCall") return delta;
    const { name: given } = delta;
    if (this.#lastName?.given !== given)
      this.#lastName = { given, meant: meantTool(given, this.#input.offered, this.#turn.tools?.keys()) ?? given };
    return this.#lastName.meant === given ? delta : { ...delta, name: this.#lastName.meant };
  }

  /** The model's calls of tools that it was not offered. Calls that a hook added or renamed are not checked. */
  #unknownCalls(made: ToolCall[], kept: ToolCall[]): Desc<"AssistantMessage">["unknownCalls"] {
    const { offered } = this.#input;
    const isIn = (list: readonly { name: string }[], name: string): boolean => list.some((item) => item.name === name);
    const unknown = kept.filter(({ name }) => !isIn(offered, name) && isIn(made, name));
    if (unknown.length === 0) return undefined;
    return unknown.map(({ id, name }) => ({ toolCallId: id, nearest: nearestTools(name, offered) }));
  }

  #add(delta: ModelDelta, content: string = delta.content): void {
    this.#turn.life.check();
    this.#tally.streamed();
    this.#hasAnswered ||= isAnswer(delta);
    if (content !== delta.content) this.#marks.revised = true;
    const shown = content === delta.content ? delta : { ...delta, content };
    const call = this.#reply.add(delta, content);
    if (this.#deltas) this.#deltas.add(shown, call);
    else this.#heldDeltas.push([shown, call]);
    // The commit fails only if the turn has ended, and then nobody needs the deltas.
    this.#deltasReady ??= this.#beginDeltas().catch(() => {});
  }

  async #filter(given: ModelDelta): Promise<void> {
    this.#turn.life.check();
    const { delta } = await this.#phase.hook("modelInvocation", { delta: { ...given } }, (returned, payload) => {
      payload.delta = { ...payload.delta, content: returned.content };
    });
    if (typeof delta.content !== "string")
      throw new TypeError("onModelInvocation must leave `delta.content` a string.");
    this.#add(given, delta.content);
  }

  async #finish(end: ReplyEnd): Promise<Desc<"AssistantMessage">> {
    const { finishReason } = end;
    const whole = this.#reply.message(end);
    const reply = this.#payload(finishReason, whole);
    const words = await reviewed(this.#turn, this.#phase, reply);
    const isReviewed = words !== reply.message;
    const { role: _role, ...message } = isReviewed ? revised(whole, words) : whole;
    if (isReviewed && canonicalText(words) !== canonicalText(reply.message)) this.#marks.revised = true;
    const turnSources = isFinal({ toolCalls: message.toolCalls, finishReason }) ? this.#turn.log.state.sources : [];
    const sources = turnSources.length > 0 ? addSources(turnSources, end.sources) : end.sources;
    const { providerCalls } = end;
    const desc = {
      type: "AssistantMessage",
      ...message,
      finishReason,
      usage: reply.usage,
      sources,
      providerCalls,
      unknownCalls: this.#unknownCalls(whole.toolCalls, message.toolCalls),
      ...this.#marks,
    } as const;
    return filteredReply(desc, this.#turn.agent, this.#isCut);
  }

  #payload(finishReason: FinishReason, message: AiMessage = this.#finished ?? this.#reply.message()): ReplyPayload {
    const { content, toolCalls, reasoning } = message;
    return {
      message: { content, toolCalls, reasoning },
      finishReason,
      usage: this.usage ?? { ...NO_USAGE, model: this.#input.model.name },
    };
  }

  async #runAfterHook(phase: Phase, finishReason: FinishReason): Promise<void> {
    if (this.#turn.agent.hooks.has("after:modelInvocation"))
      await phase.hook("after:modelInvocation", clone(this.#payload(finishReason)), undefined, this.#calledHandlers);
  }

  /** Ending a turn waits for no user code, so handlers that have not been called yet run afterwards, in a new phase. */
  #runAfterHookLate(): void {
    const { runtime, id, user, message, step, agent } = this.#turn;
    if (!agent.hooks.has("after:modelInvocation", this.#calledHandlers)) return;
    const done = runtime.background("onAfterModelInvocation", async () => {
      const life = new Lifetime(runtime.log.life);
      const phase = new Phase(runtime, { id, user, step, message, life });
      try {
        await this.#runAfterHook(phase, this.#finished?.finishReason ?? "cancelled").catch(unlessStopped(life));
      } finally {
        life.end();
        phase.finish([], undefined);
      }
    });
    const grace: Promise<void> = within(done, CUT_SHORT_GRACE_MS, () => {}).then(() => {
      if (runtime.lateHooks === grace) runtime.lateHooks = undefined;
    });
    runtime.lateHooks = grace;
  }
}
