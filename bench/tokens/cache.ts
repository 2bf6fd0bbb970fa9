// Anthropic's prompt cache, by the rules at platform.claude.com/docs/en/build-with-claude/prompt-caching.
import assert from "node:assert/strict";
import { hash } from "node:crypto";
import type { Block, MessagesRequest } from "../anthropic.ts";

/** Prices, where a plain input token costs 1. */
const READ = 0.1;
const WRITE = 1.25;
const MAX_MARKS = 4;
/** The positions that are tried from each mark, its own included. */
const LOOK_BACK = 20;
/** Sonnet 5's. Other models have 512 to 4,096. */
const MIN_CACHED_TOKENS = 1024;

/** A request up to the end of one block. */
interface Prefix {
  key: string;
  tokens: number;
  /** A run of calls, or of results, is one position. */
  position: number;
  isMarked: boolean;
}

export const tokensOf = (value: unknown): number => Math.ceil(JSON.stringify(value).length / 4);

/** Bills one conversation's requests. No entry expires: the requests are taken to be under five minutes apart. */
export class PromptCache {
  billed = 0;
  readonly #entries = new Set<string>();
  readonly #blocks = new Map<string, { tokens: number; timesSent: number }>();

  /** Adds a request to the bill, and gives its size in tokens. */
  charge(request: MessagesRequest): number {
    const prefixes = this.#prefixesOf(request);
    const marks = prefixes.filter(({ isMarked }) => isMarked);
    assert(marks.length <= MAX_MARKS, `A request has ${marks.length} cache marks`);
    const inReach = ({ tokens, position }: Prefix): boolean =>
      marks.some((mark) => tokens <= mark.tokens && mark.position - position < LOOK_BACK);
    const read = prefixes.findLast((prefix) => this.#entries.has(prefix.key) && inReach(prefix))?.tokens ?? 0;
    const written = marks.filter(({ tokens }) => tokens >= MIN_CACHED_TOKENS && tokens > read);
    for (const { key } of written) this.#entries.add(key);
    const cached = written.at(-1)?.tokens ?? read;
    const total = prefixes.at(-1)?.tokens ?? 0;
    this.billed += READ * read + WRITE * (cached - read) + (total - cached);
    return total;
  }

  /** The bill if each block were written once and read ever after, whatever changed before it. No marks can beat it. */
  get least(): number {
    let sum = 0;
    for (const { tokens, timesSent } of this.#blocks.values()) {
      sum += tokens * Math.min(timesSent, WRITE + READ * (timesSent - 1));
    }
    return sum;
  }

  #prefixesOf({ tools = [], system = [], messages, cache_control }: MessagesRequest): Prefix[] {
    const sections = [{ role: "tools", content: tools }, { role: "system", content: system }, ...messages];
    const prefixes: Prefix[] = [];
    let last: Prefix = { key: "", tokens: 0, position: 0, isMarked: false };
    let lastType: Block["type"];
    for (const { role, content } of sections) {
      for (const { cache_control: mark, ...block } of content) {
        const id = hash("sha1", role + JSON.stringify(block));
        const seen = this.#blocks.get(id) ?? { tokens: tokensOf(block), timesSent: 0 };
        this.#blocks.set(id, { ...seen, timesSent: seen.timesSent + 1 });
        const inRun = block.type === lastType && (lastType === "tool_use" || lastType === "tool_result");
        last = {
          key: hash("sha1", last.key + id),
          tokens: last.tokens + seen.tokens,
          position: last.position + (inRun ? 0 : 1),
          isMarked: mark !== undefined,
        };
        lastType = block.type;
        prefixes.push(last);
      }
    }
    last.isMarked ||= cache_control !== undefined;
    return prefixes;
  }
}
