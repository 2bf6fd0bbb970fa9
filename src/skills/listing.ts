// What the model is told about the skills that it has not loaded.

import { asData, cutToChars } from "../common/text.ts";
import { memoize } from "../models/memoize.ts";
import { estimateTokens } from "../models/tokens.ts";
import { comparable } from "./files.ts";
import type { Library, Skill } from "./library.ts";
import { SKILL_LIMITS } from "./limits.ts";

const INTRODUCTION =
  "You have skills, which are instructions for particular tasks. When a task matches a skill, call load_skill with the skill's name before you start, and follow what it says. The skills are:";
const HOW_TO_SEARCH = "To search all the skills, call load_skill with a few keywords as the name.";
/** The lengths that descriptions are cut to, in turn, until the list fits. */
const DESCRIPTION_CHARS = [SKILL_LIMITS.descriptionChars, 700, 500, 350, 250, 180, 120, 80, 50, 0];

const listingsOf = memoize((_library: Library) => new Map<number, string | undefined>());

/** The part of the system prompt that lists the skills. The same skills and `maxTokens` always give the same text. */
export function listingOf(library: Library, maxTokens: number): string | undefined {
  const listings = listingsOf(library);
  if (!listings.has(maxTokens)) listings.set(maxTokens, writeListing(listedOf(library), maxTokens));
  return listings.get(maxTokens);
}

function listedOf({ skills }: Library): Skill[] {
  return [...skills.values()].filter(({ isUnlisted }) => !isUnlisted);
}

function writeListing(skills: Skill[], maxTokens: number): string | undefined {
  if (skills.length === 0) return undefined;
  for (const maxChars of DESCRIPTION_CHARS) {
    const lines = linesWithin(skills, maxChars, maxTokens);
    const missing = skills.length - lines.length;
    if (missing > 0 && maxChars > 0) continue;
    if (missing > 0) lines.push(`${missing} more are not listed.`);
    if (maxChars < SKILL_LIMITS.descriptionChars) lines.push(HOW_TO_SEARCH);
    return [INTRODUCTION, ...lines].join("\n");
  }
  return undefined;
}

/** The lines of the first skills, as many as fit in `maxTokens`. */
function linesWithin(skills: Skill[], maxChars: number, maxTokens: number): string[] {
  const lines: string[] = [];
  let tokens = 0;
  for (const skill of skills) {
    const line = lineOf(skill, maxChars);
    tokens += estimateTokens(line) + 1;
    if (tokens > maxTokens) break;
    lines.push(line);
  }
  return lines;
}

export function lineOf({ name, description }: Skill, maxChars: number = SKILL_LIMITS.descriptionChars): string {
  const shown = description.length > maxChars ? `${cutToChars(description, maxChars - 1)}…` : description;
  return asData(maxChars > 0 ? `- ${name}: ${shown}` : `- ${name}`);
}

/** Only the start of a query counts, which bounds the work of a search. */
const MAX_QUERY_CHARS = 200;
/** Words are matched by their start, so that "refunding" finds "refunds". */
const STEM_CHARS = 5;

/** The listed skills that share the most words with `query`, best first. A rare word or one in a name counts for more. */
export function nearestSkills(library: Library, query: string): Skill[] {
  const candidates = listedOf(library).map((skill) => ({
    skill,
    name: comparable(skill.name),
    text: comparable(`${skill.name} ${skill.description}`),
    score: 0,
  }));
  const words = comparable(cutToChars(query, MAX_QUERY_CHARS)).replaceAll("_", " ");
  for (const { segment, isWordLike } of new Intl.Segmenter("en", { granularity: "word" }).segment(words)) {
    if (!isWordLike) continue;
    const stem = segment.slice(0, STEM_CHARS);
    const matches = candidates.filter(({ text }) => text.includes(stem));
    const weight = Math.log(1 + candidates.length / matches.length);
    for (const match of matches)
      match.score += weight * (1 + Number(match.name.includes(stem)) + Number(match.text.includes(segment)));
  }
  const isFew = candidates.length <= SKILL_LIMITS.suggestions;
  return candidates
    .filter(({ score }) => isFew || score > 0)
    .sort((a, b) => b.score - a.score)
    .slice(0, SKILL_LIMITS.suggestions)
    .map(({ skill }) => skill);
}
