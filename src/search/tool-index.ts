// Ranks tools by how well their words match a query. The score is BM25F, which adds up a word's mentions in all of a tool's
// texts before it discounts repeats. A sum of BM25 over the texts would put one word in three texts above two words.

import type { ToolSpec } from "../kernel/events/values.ts";
import { prefixOf } from "./names.ts";
import { RecentItems } from "./recent.ts";
import { relatedTerms } from "./synonyms.ts";
import { isCompoundName, isUnspaced, joinedTermsOf, possibleNamesIn, stemOf, termsOf } from "./terms.ts";
import { areSameTexts, type Texts, textsOf } from "./texts.ts";

/** The texts of a tool, and what one mention of a word in each is worth. */
const FIELDS: { weight: number; textOf(texts: Texts): string }[] = [
  { weight: 3, textOf: ({ name }) => name },
  // The first sentence usually says what the tool does, so it counts twice.
  { weight: 1, textOf: ({ description }) => description.trim().split(/(?<=\.)\s|[。\n]/, 1)[0] ?? "" },
  { weight: 1, textOf: ({ description }) => description },
  { weight: 0.3, textOf: ({ parameters }) => parameters },
];
/** BM25's `k1`, which bounds what repeats of a word can add, and `b`, which discounts a long text. */
const SATURATION = 1.2;
const LENGTH_DISCOUNT = 0.5;
const SYNONYM_WEIGHT = 0.7;
/** A single Chinese character says little, and a word of two characters matches as both of them too. */
const CHARACTER_WEIGHT = 0.2;
/** The share that is added to the score of a tool if the query has every word of the tool's name. */
const WHOLE_NAME_BONUS = 0.7;
/** The first hits pass this share of their score to the tools that they name, such as one that has to be called first. */
const MENTION_SHARE = 0.5;
const MENTIONING_HITS = 2;
/** The most memory that an isolate keeps in indexes. The latest index is kept whatever its size. */
const MAX_CACHED_BYTES = 24_000_000;
/** About what V8 takes for each part of an index. */
const BYTES = { index: 50_000, tool: 300, term: 400, posting: 18 };

type Scores = Map<number, number>;

class ToolIndex {
  readonly texts: readonly Texts[];
  /** An estimate of the memory that the index takes. */
  readonly bytes: number;
  /** For each term, the positions of the tools that have it, and the weighted count of its mentions in each. */
  readonly #postings = new Map<string, { positions: number[]; counts: number[] }>();
  /** The terms of each tool's name, without the prefix. */
  readonly #nameTerms: string[][];
  readonly #positions: ReadonlyMap<string, number>;

  constructor(texts: readonly Texts[]) {
    this.texts = texts;
    this.#positions = new Map(texts.map(({ name }, position) => [name, position]));
    // Stemming is the slowest part, and most words occur many times.
    const stems = new Map<string, string>();
    const stem = (word: string): string => {
      const known = stems.get(word) ?? stemOf(word);
      stems.set(word, known);
      return known;
    };
    this.#nameTerms = texts.map(({ name }) => termsOf(name.slice(prefixOf(name).length) || name, stem));
    const fields = FIELDS.map(({ weight, textOf }) => {
      const terms = texts.map((each) => termsOf(textOf(each), stem));
      return { weight, terms, meanLength: terms.reduce((sum, { length }) => sum + length, 0) / texts.length };
    });
    for (const position of texts.keys()) {
      const counts = new Map<string, number>();
      for (const { weight, terms, meanLength } of fields) {
        const own = terms[position] ?? [];
        const mention = weight / (1 - LENGTH_DISCOUNT + (LENGTH_DISCOUNT * own.length) / meanLength);
        for (const term of own) add(counts, term, mention);
      }
      for (const [term, count] of counts) {
        const posting = this.#postings.get(term) ?? { positions: [], counts: [] };
        this.#postings.set(term, posting);
        posting.positions.push(position);
        posting.counts.push(count);
      }
    }
    let bytes = BYTES.index;
    for (const { description, parameters } of texts) bytes += BYTES.tool + description.length + parameters.length;
    for (const { positions } of this.#postings.values()) bytes += BYTES.term + BYTES.posting * positions.length;
    this.bytes = bytes;
  }

  /** The positions of the tools that match and are allowed, best first. */
  search(query: string, isAllowed: (position: number) => boolean): number[] {
    const asked = new Map<string, number>();
    for (const term of [...termsOf(query), ...joinedTermsOf(query)]) add(asked, term, 1);
    const scores: Scores = new Map();
    for (const [term, times] of asked)
      for (const [position, score] of this.#scoresOf(term)) add(scores, position, score * Math.sqrt(times));

    const meant = new Set([...asked.keys()].flatMap((term) => [term, ...relatedTerms(term)]));
    for (const [position, score] of scores) {
      const terms = this.#nameTerms[position] ?? [];
      const share = terms.filter((term) => meant.has(term)).length / (terms.length || 1);
      scores.set(position, score * (1 + WHOLE_NAME_BONUS * share));
    }
    const ranked = (): number[] => bestFirst(scores).filter(isAllowed);
    for (const position of ranked().slice(0, MENTIONING_HITS)) this.#raiseMentioned(position, scores);
    return ranked();
  }

  /** Each tool's score for one term of a query. Of the term and its synonyms, the one that scores best counts. */
  #scoresOf(asked: string): Scores {
    const scores: Scores = new Map();
    for (const term of [asked, ...relatedTerms(asked)]) {
      const { positions = [], counts = [] } = this.#postings.get(term) ?? {};
      const rarity = Math.log(1 + (this.texts.length - positions.length + 0.5) / (positions.length + 0.5));
      const weight = rarity * weightOf(term, asked);
      for (const [at, position] of positions.entries()) {
        const count = counts[at] ?? 0;
        scores.set(position, Math.max(scores.get(position) ?? 0, (weight * count) / (count + SATURATION)));
      }
    }
    return scores;
  }

  /** Raises the tools that the tool at `position` names, to just below that tool at most. */
  #raiseMentioned(position: number, scores: Scores): void {
    const { name = "", description, parameters } = this.texts[position] ?? {};
    // An MCP server's descriptions name its tools without the prefix that we add.
    const mentioned = possibleNamesIn(`${description} ${parameters}`)
      .filter(isCompoundName)
      .flatMap((word) => this.#positions.get(`${prefixOf(name)}_${word}`) ?? this.#positions.get(word) ?? [])
      .filter((other) => other !== position);
    const own = scores.get(position) ?? 0;
    for (const other of mentioned) {
      const score = scores.get(other) ?? 0;
      const raised = score + (MENTION_SHARE * own) / Math.sqrt(mentioned.length);
      scores.set(other, Math.max(score, Math.min(raised, 0.99 * own)));
    }
  }
}

/** What a match of `term` is worth to a query that has `asked`. A translation counts in full. */
function weightOf(term: string, asked: string): number {
  if (term === asked) return isUnspaced(term) && term.length === 1 ? CHARACTER_WEIGHT : 1;
  return isUnspaced(term) === isUnspaced(asked) ? SYNONYM_WEIGHT : 1;
}

function add<Key>(sums: Map<Key, number>, key: Key, amount: number): void {
  sums.set(key, (sums.get(key) ?? 0) + amount);
}

function bestFirst(scores: Scores): number[] {
  return [...scores].sort(([a, aScore], [b, bScore]) => bScore - aScore || a - b).map(([position]) => position);
}

const indexes = new RecentItems<ToolIndex>(MAX_CACHED_BYTES, ({ bytes }) => bytes);

/** The index of `specs`. Lists that have the same texts share an index, also if their objects are new. */
function indexOf(specs: readonly ToolSpec[]): ToolIndex {
  const texts = specs.map(textsOf);
  return indexes.findOrAdd(
    (known) => known.texts.length === texts.length && texts.every((each, at) => areSameTexts(each, known.texts[at])),
    () => new ToolIndex(texts),
  );
}

/** Those of `specs` that match `query`, best first. An index gives only positions, so every result comes from `specs`. */
export function rankTools(specs: readonly ToolSpec[], query: string, hidden: ReadonlySet<string>): ToolSpec[] {
  const isAllowed = (position: number): boolean => !hidden.has(specs[position]?.name ?? "");
  return indexOf(specs)
    .search(query, isAllowed)
    .flatMap((position) => specs[position] ?? []);
}
