import type { Deltas, FilterStream, OutputFilter, TextFormat } from "../../../kernel/definition/output-filter.ts";
import type { Desc } from "../../../kernel/events/schema.ts";
import type { AssistantMessage } from "../../../kernel/events/values.ts";
import { partsOf, revised, withoutReasoningState } from "../../../models/reply.ts";

/** Applies a filter of texts to whole replies and to their deltas. Each text passes the `earlier` filter first. */
export class ReplyFilter implements OutputFilter {
  readonly #createStream: OutputFilter["stream"];
  readonly #earlier: OutputFilter | undefined;

  constructor(createStream: OutputFilter["stream"], earlier: OutputFilter | undefined) {
    this.#createStream = createStream;
    this.#earlier = earlier;
  }

  stream(format: TextFormat): FilterStream {
    const [earlier, own] = [this.#earlier?.stream(format), this.#createStream(format)];
    return {
      push: (piece) => own.push(earlier?.push(piece) ?? piece),
      end: (isCut) => own.push(earlier?.end(isCut) ?? "") + own.end(isCut),
    };
  }

  text(text: string, format: TextFormat, isCut: boolean): string {
    const stream = this.stream(format);
    return stream.push(text) + stream.end(isCut);
  }

  /** The text is one stream and the reasoning another, even if their deltas alternate. */
  deltas(next: Deltas, format: TextFormat): Deltas {
    const streams = new Map([
      ["reasoning", this.stream("plain")],
      ["text", this.stream(format)],
    ]);
    let hasEnded = false;
    return {
      add({ kind, content }, call) {
        if (!hasEnded) next.add({ kind, content: streams.get(kind)?.push(content) ?? content }, call);
      },
      end(isCut) {
        if (hasEnded) return;
        hasEnded = true;
        for (const [kind, stream] of streams) next.add({ kind, content: stream.end(isCut) }, undefined);
      },
    };
  }

  reply(reply: Desc<"AssistantMessage">, format: TextFormat, isCut: boolean): Desc<"AssistantMessage"> {
    const clean = (text: string, readAs: TextFormat = "plain"): string => this.text(text, readAs, isCut);
    const { type, content, toolCalls, reasoning, providerState, parts, ...rest } = reply;
    const given = { role: "assistant", content, toolCalls, reasoning, providerState, parts } as const;
    const words = { content: clean(content, format), toolCalls, reasoning: reasoning && clean(reasoning) };
    if (words.content === content && words.reasoning === reasoning) return reply;
    const message = revised(this.#withCleanInterim(given, format), words);
    // A provider may repeat the text in its opaque fields. If the filters match there, those fields are dropped.
    const opaque = [message.providerState, ...(message.parts ?? [])];
    const isClean = (value: unknown): boolean =>
      typeof value === "string"
        ? clean(value) === value && clean(value, format) === value
        : typeof value !== "object" || Object.values(value ?? {}).every(isClean);
    const { role: _role, ...kept } = isClean(opaque) ? message : withoutReasoningState(message);
    return { type, ...kept, ...rest, revised: true };
  }

  /**
   * Filters the interim text, which the model wrote before its final answer. `revised` merges the parts that change
   * together, so filtering both at once would make the interim text part of the text that `output` is parsed from.
   */
  #withCleanInterim(message: AssistantMessage, format: TextFormat): AssistantMessage {
    const texts = partsOf(message).flatMap((part) => (part.kind === "text" ? part : []));
    const interim = texts.slice(0, texts.findLastIndex((part) => part.interim) + 1);
    const interimText = interim.map((part) => part.content).join("");
    const content = this.text(interimText, format, false) + message.content.slice(interimText.length);
    return revised(message, { ...message, content });
  }
}
