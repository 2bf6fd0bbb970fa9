// Reads reasoning in the various formats of Chat Completions servers, and sends it back in the format that each
// expects.

import type { Json } from "../../common/json.ts";
import type { ProviderState } from "../../kernel/events/values.ts";
import { countOf, type Fields, fieldsOf, itemsOf, objectsOf, textOf } from "../fields.ts";
import type { ReplyStream } from "../reply-stream.ts";

const TEXT_FIELDS = ["reasoning_content", "reasoning"] as const;
/** Stored in place of a field name when the reasoning came as parts of `content`, as Mistral sends it. */
export const THINKING_PARTS = "thinking";
const DETAIL_TEXTS = ["text", "summary"] as const;
/** An entry of OpenRouter's `reasoning_details`. */
type Detail = Record<string, Json>;

/** Streams a reply's reasoning, and collects the state that must be sent back with it. */
export class ReasoningReader {
  readonly #reply: ReplyStream;
  readonly #details: Detail[] = [];
  #text = "";
  #field: string | undefined;
  #extra: Json | undefined;

  constructor(reply: ReplyStream) {
    this.#reply = reply;
  }

  read(delta: Fields): void {
    // If the same text comes in several fields, only the first is used.
    const field = TEXT_FIELDS.find((name) => textOf(delta[name]));
    let content = field ? textOf(delta[field]) : "";
    if (delta.reasoning_details) {
      const fragments = objectsOf(delta.reasoning_details);
      for (const fragment of fragments) this.#addDetail(fragment);
      content ||= fragments.map(plainText).join("");
    }
    if (delta.extra_content) this.#extra = delta.extra_content;
    this.add(content, field);
  }

  add(content: string, field: string | undefined): void {
    if (!content) return;
    this.#field ??= field;
    this.#text += content;
    this.#reply.add({ kind: "reasoning", content });
  }

  /**
   * The state to store. Details that repeat the reasoning go in `quoted`, and leave a null at their position in
   * `data.details`.
   */
  state(): { data: Record<string, Json>; quoted: Json | undefined } {
    const data: Record<string, Json> = {};
    if (this.#field) data.field = this.#field;
    if (this.#extra) data.extra = this.#extra;
    if (this.#details.length > 0) data.details = this.#details.map((detail) => (plainText(detail) ? null : detail));
    const withPlainText = this.#details.filter(plainText);
    // If the details' texts add up to the reasoning, each stores only its length, so that the text is not stored twice.
    const quoted =
      withPlainText.map(plainText).join("") === this.#text ? withPlainText.map(withoutText) : withPlainText;
    return { data, quoted: quoted.length > 0 ? quoted : undefined };
  }

  /**
   * Joins the fragments of a detail. A text block arrives in fragments with its signature last, and is valid only
   * whole.
   */
  #addDetail(fragment: Fields): void {
    const last = this.#details.at(-1);
    const continues =
      last &&
      last.type === fragment.type &&
      (fragment.index ?? last.index) === last.index &&
      !fragment.data &&
      !(last.signature && plainText(last) && plainText(fragment));
    if (!continues) {
      this.#reply.grow(JSON.stringify(fragment).length);
      this.#details.push({ ...fragment });
      return;
    }
    for (const [key, value] of Object.entries(fragment)) {
      if (!value) continue;
      if (key === "text" || key === "summary") last[key] = textOf(last[key]) + textOf(value);
      else last[key] = value;
    }
    this.#reply.grow(plainText(fragment).length);
  }
}

/** The fields that send a message's reasoning back to the model that wrote it, under the names that the model used. */
export function reasoningFields(state: ProviderState, reasoning: string | undefined): object {
  const data = fieldsOf(state.data);
  const field = TEXT_FIELDS.find((name) => name === data.field);
  const quoted = withTexts(objectsOf(state.quoted), reasoning ?? "");
  const details = itemsOf(data.details).flatMap((detail) => detail ?? quoted.shift() ?? []);
  return {
    ...(field && reasoning && { [field]: reasoning }),
    reasoning_details: details.length > 0 ? details : undefined,
    extra_content: data.extra,
  };
}

function withoutText(detail: Fields): Fields {
  const key = DETAIL_TEXTS.find((name) => detail[name]) ?? "text";
  return { ...detail, [key]: plainText(detail).length };
}

/**
 * Reverses `withoutText`. If the reasoning's length has changed, the signatures are invalid and no details are
 * returned.
 */
function withTexts(details: Fields[], reasoning: string): Fields[] {
  let at = 0;
  const whole = details.map((detail) => {
    const key = DETAIL_TEXTS.find((name) => typeof detail[name] === "number");
    if (!key) return detail;
    const from = at;
    at += countOf(detail[key]);
    return { ...detail, [key]: reasoning.slice(from, at) };
  });
  return at === 0 || at === reasoning.length ? whole : [];
}

function plainText(detail: Fields): string {
  return textOf(detail.text) || textOf(detail.summary);
}
