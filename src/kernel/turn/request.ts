// One request of a turn to its model.

import { within } from "../../common/async.ts";
import { canonicalText, clone } from "../../common/json.ts";
import { Lifetime } from "../../common/lifetime.ts";
import { CUT_SHORT_GRACE_MS } from "../../common/limits.ts";
import type { Model, ModelDelta, ModelRequest, ReplyEnd, ReplySink } from "../../models/model.ts";
import { ReplyBuilder, revised } from "../../models/reply.ts";
import { isAnswer, requestReply } from "../../models/request.ts";
import { Tally } from "../../models/tally.ts";
import { meantTool, nearestTools } from "../calls/tool-names.ts";
import type { AiMessage, ReplyPayload } from "../definition/hooks.ts";
import { unlessStopped } from "../ending.ts";
import type { Desc } from "../events/schema.ts";
import { addSources, type FinishReason, NO_USAGE, type ToolCall, type Usage } from "../events/values.ts";
import { type TraceSpan, traced } from "../host.ts";
import { DeltaStream } from "../log/feed.ts";
import { isFinal } from "../log/fold.ts";
import type { PlacedEvent } from "../log/log.ts";
import { RequestRefused, sendRequest } from "../model-request.ts";
import { Phase } from "../phase/phase.ts";
import { type Deltas, filteredDeltas, filteredReply, isCutOff, reviewed } from "./review.ts";
import type { OpenRequest, Turn } from "./turn.ts";

/** What the log would not otherwise show of how a reply came about. */
type Marks = Pick<Desc<"AssistantMessage">, "edited" | "without" | "revised">;

interface Asked {
  model: Model;
  config: ModelRequest;
  /** An estimate. */
  inputTokens: number;
  /** What pruning has taken off the request. It is stored with whatever is kept of the reply. */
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
  readonly #asked: Asked;
  readonly #tally: Tally;
  readonly #id = crypto.randomUUID();
  readonly #reply = new ReplyBuilder();
  readonly #marks: Marks;
  #deltas: Deltas | undefined;
  #begun: Promise<void> | undefined;
  readonly #held: Parameters<DeltaStream["add"]>[] = [];
  #lastName: { given: string; meant: string } | undefined;
  #hasFailed = false;
  /** The model has not come to the end of its text, so the output filters must keep what they hold back. */
  #isCut = true;
  /** The model has given a word or a call, whatever hooks made of it. */
  #hasAnswered = false;
  /** The handlers of `onAfterModelInvocation` that have been called. */
  readonly #observers = new Set<unknown>();
  /** Set once nothing can change the reply any more. */
  #whole: Desc<"AssistantMessage"> | undefined;

  constructor(turn: Turn, phase: Phase, asked: Asked, marks: Marks) {
    this.#marks = marks;
    this.#turn = turn;
    this.#phase = phase;
    this.#asked = asked;
    this.#tally = new Tally(asked.model, {
      input: () => asked.inputTokens,
      output: () => turn.agent.tokensOf(this.#reply.message()),
    });
  }

  /** What the request has cost. It is nothing only if it was not sent, or if the provider turned it away. */
  get usage(): Usage | undefined {
    return this.#tally.spent;
  }

  /**
   * Makes the request and gives the reply, with the request as it was `sent`, or gives the reason that it was not
   * allowed. If this throws once the request is sent, `onAfterModelInvocation` has had its turn.
   */
  async perform(): Promise<{ reply: Reply; isEmpty: boolean; sent: ModelRequest } | RequestRefused> {
    const turn = this.#turn;
    const { model, config, inputTokens } = this.#asked;
    const take = turn.agent.hooks.has("modelInvocation") ? this.#filter.bind(this) : this.#add.bind(this);
    const delta: ReplySink["delta"] = (given) => take(this.#named(given));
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
      this.#whole = await this.#finish(end);
    } catch (error) {
      turn.life.check();
      if (error instanceof RequestRefused && error.requestId === outgoing.id) return error;
      this.#hasFailed = true;
      if (turn.request === this) await this.#observe(this.#phase, "error");
      throw error;
    }
    const desc = this.#whole;
    await this.#observe(this.#phase, desc.finishReason);
    const isEmpty = !this.#hasAnswered && isFinal(desc) && !/\S/.test(desc.content);
    return { reply: { desc, id: this.#id }, isEmpty, sent };
  }

  /** Deltas follow the events that led to them, so they are held until those are durable. */
  async #beginDeltas(): Promise<void> {
    const turn = this.#turn;
    await turn.commit();
    const { limits } = turn.agent;
    const deltas = filteredDeltas(
      new DeltaStream(turn.log.feed, { id: this.#id, turn: turn.id }, limits.deltaMergeMs),
      turn.agent,
    );
    this.#deltas = deltas;
    for (const held of this.#held.splice(0)) deltas.add(...held);
  }

  settle(cancelled: boolean): { events?: PlacedEvent[]; usage?: Usage } {
    const { usage } = this;
    this.#deltas?.end(this.#isCut);
    this.#observeLate();
    const message = this.#whole ?? (cancelled && !this.#hasFailed ? this.#cancelledReply(usage) : undefined);
    return message ? { events: [...this.#asked.pruning, { desc: message, id: this.#id }] } : { usage };
  }

  /** The reply so far, unless the output filters leave no text and no reasoning of it. */
  #cancelledReply(usage: Usage | undefined): Desc<"AssistantMessage"> | undefined {
    const { content, reasoning } = this.#reply.message();
    const part = { content, toolCalls: [], reasoning, finishReason: "cancelled" as const };
    const desc = { type: "AssistantMessage" as const, ...part, ...this.#marks, usage };
    const kept = filteredReply(desc, this.#turn.agent, this.#isCut);
    return kept.content || kept.reasoning ? kept : undefined;
  }

  #stream(request: ModelRequest, delta: ReplySink["delta"]): Promise<ReplyEnd> {
    const { name, provider = "unknown" } = this.#asked.model;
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
      const end = await requestReply(this.#asked.model, request, {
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
      if (!this.#deltas) await this.#begun;
      this.#deltas?.end(this.#isCut);
      span?.setAttributes({
        "gen_ai.response.model": tally.reported?.model,
        "gen_ai.usage.input_tokens": tally.reported?.inputTokens,
        "gen_ai.usage.output_tokens": tally.reported?.outputTokens,
        "gen_ai.usage.cache_read.input_tokens": tally.reported?.cachedInputTokens,
        "gen_ai.usage.reasoning.output_tokens": tally.reported?.reasoningTokens,
      });
    }
  }

  /** Hooks and clients get a call under the name of the tool that it means, such as `get_weather` for `Get_Weather`. */
  #named(delta: ModelDelta): ModelDelta {
    if (delta.kind !== "toolCall") return delta;
    const { name: given } = delta;
    if (this.#lastName?.given !== given)
      this.#lastName = { given, meant: meantTool(given, this.#asked.config.tools, this.#turn.tools?.keys()) ?? given };
    return this.#lastName.meant === given ? delta : { ...delta, name: this.#lastName.meant };
  }

  /** The model's calls of tools that it was not offered. A call that a hook has added or renamed is the hook's own. */
  #unknownCalls(made: ToolCall[], kept: ToolCall[]): Desc<"AssistantMessage">["unknownCalls"] {
    const { tools } = this.#asked.config;
    const offered = made.length > 0 ? new Set(tools.map(({ name }) => name)) : undefined;
    const names = new Set(made.flatMap(({ name }) => (offered?.has(name) ? [] : name)));
    const unknown = kept.filter(({ name }) => names.has(name));
    if (unknown.length === 0) return undefined;
    return unknown.map(({ id, name }) => ({ toolCallId: id, nearest: nearestTools(name, tools) }));
  }

  #add(delta: ModelDelta, content: string = delta.content): void {
    this.#turn.life.check();
    this.#tally.streamed();
    this.#hasAnswered ||= isAnswer(delta);
    if (content !== delta.content) this.#marks.revised = true;
    const shown = content === delta.content ? delta : { ...delta, content };
    const call = this.#reply.add(delta, content);
    if (this.#deltas) this.#deltas.add(shown, call);
    else this.#held.push([shown, call]);
    // If it fails, the turn has ended.
    this.#begun ??= this.#beginDeltas().catch(() => {});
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
    const { role: _role, ...message } = revised(whole, words);
    if (words !== reply.message && canonicalText(words) !== canonicalText(reply.message)) this.#marks.revised = true;
    const drawnOn = isFinal({ ...message, finishReason }) ? this.#turn.log.state.sources : [];
    const sources = drawnOn.length > 0 ? addSources(drawnOn, end.sources) : end.sources;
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

  #payload(finishReason: FinishReason, message: AiMessage = this.#whole ?? this.#reply.message()): ReplyPayload {
    const { content, toolCalls, reasoning } = message;
    return {
      message: { content, toolCalls, reasoning },
      finishReason,
      usage: this.usage ?? { ...NO_USAGE, model: this.#asked.model.name },
    };
  }

  async #observe(phase: Phase, finishReason: FinishReason): Promise<void> {
    if (this.#turn.agent.hooks.has("after:modelInvocation"))
      await phase.hook("after:modelInvocation", clone(this.#payload(finishReason)), undefined, this.#observers);
  }

  /** The turn's end waits for no user code, so handlers that are still owed run after it, in a phase of their own. */
  #observeLate(): void {
    const { runtime, id, user, message, step, agent } = this.#turn;
    if (!agent.hooks.has("after:modelInvocation", this.#observers)) return;
    const done = runtime.background("onAfterModelInvocation", async () => {
      const life = new Lifetime(runtime.log.life);
      const phase = new Phase(runtime, { id, user, step, message, life });
      try {
        await this.#observe(phase, this.#whole?.finishReason ?? "cancelled").catch(unlessStopped(life));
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
