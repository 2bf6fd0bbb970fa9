import { cutToChars } from "../common/text.ts";
import type { Source } from "../events/values.ts";
import { isRemote } from "./attachments.ts";

const MAX_SOURCES = 100;
const MAX_KEY_CHARS = 2048;
const MAX_TITLE_CHARS = 300;

/** A reply's sources, each once, in the order in which they were first named. */
export class Sources {
  readonly #known = new Map<string, Source>();

  /** Clients make links of addresses, so any but a web address is dropped. */
  add({ url: address = "", title = "", id = "" }: Source): void {
    const url = isRemote(address) ? address : "";
    const key = url || id;
    if (!key || url.length + id.length > MAX_KEY_CHARS) return;
    const known = this.#known.get(key);
    if (known ? known.title : this.#known.size === MAX_SOURCES) return;
    this.#known.set(key, {
      ...(url && { url }),
      ...(title && { title: cutToChars(title, MAX_TITLE_CHARS) }),
      ...(id && { id }),
    });
  }

  list(): Source[] {
    return [...this.#known.values()];
  }
}
