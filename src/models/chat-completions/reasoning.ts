import type { Json } from "../../common/json.ts";
import type { ProviderState } from "../../events/values.ts";
import type { Reply } from "../http/reply.ts";
import { type Fields, fieldsOf, itemsOf, textOf } from "../http/values.ts";

const TEXT_FIELDS = ["reasoning_content", "reasoning"] as const;
type Detail = Record<string, Json>;

/** Streams a reply's reasoning, and keeps what has to go back with it. */
export class ReasoningReader {
  readonly #reply: Reply;
  readonly #details: Detail[] = [];
  #field: string | undefined;
  #extra: Json | undefined;

  constructor(reply: Reply) {
    this.#reply = reply;
  }

  read(delta: Fields): void {
    let content = "";
    // Where the same text comes in several fields, the first counts.
    for (const field of TEXT_FIELDS) {
      content = textOf(delta[field]);
      if (!content) continue;
      this.#field ??= field;
      break;
    }
    if (delta.reasoning_details) {
      const fragments = itemsOf(delta.reasoning_details).map(fieldsOf);
      for (const fragment of fragments) this.#addDetail(fragment);
      content ||= fragments.map(clearText).join("");
    }
    if (delta.extra_content) this.#extra = delta.extra_content;
    if (content) this.#reply.add({ kind: "reasoning", content });
  }

  /** Details that repeat the reasoning go in `quoted`, and a null in `data.details` keeps the place of each. */
  state(): { data: Record<string, Json>; quoted: Json | undefined } {
    const data: Record<string, Json> = {};
    if (this.#field) data.field = this.#field;
    if (this.#extra) data.extra = this.#extra;
    if (this.#details.length > 0) data.details = this.#details.map((detail) => (clearText(detail) ? null : detail));
    const quoted = this.#details.filter(clearText);
    return { data, quoted: quoted.length > 0 ? quoted : undefined };
  }

  /** A block of text comes in fragments with its signature last, and is valid only when joined. */
  #addDetail(fragment: Fields): void {
    const last = this.#details.at(-1);
    const continues =
      last &&
      last.type === fragment.type &&
      (fragment.index ?? last.index) === last.index &&
      !fragment.data &&
      !(last.signature && clearText(last) && clearText(fragment));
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
    this.#reply.grow(clearText(fragment).length);
  }
}

/** The fields that return a message's reasoning to the model that made it, under the names that it used. */
export function reasoningFields(state: ProviderState, reasoning: string | undefined): object {
  const data = fieldsOf(state.data);
  const field = TEXT_FIELDS.find((name) => name === data.field);
  const quoted = [...itemsOf(state.quoted)];
  const details = itemsOf(data.details).flatMap((detail) => detail ?? quoted.shift() ?? []);
  return {
    ...(field && reasoning && { [field]: reasoning }),
    reasoning_details: details.length > 0 ? details : undefined,
    extra_content: data.extra,
  };
}

function clearText(detail: Fields): string {
  return textOf(detail.text) || textOf(detail.summary);
}
