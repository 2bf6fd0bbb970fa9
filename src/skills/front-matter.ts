// Reads a SKILL.md. Many published ones are not valid YAML, so a field that YAML refuses is read as plain text.

import { parseDocument } from "yaml";
import { BoundedCache } from "../common/cache.ts";
import { TurnlogError } from "../common/error.ts";
import { isRecord } from "../common/json.ts";
import { SKILL_LIMITS } from "./limits.ts";

/** The fields of the front matter that turnlog uses. */
export interface FrontMatter {
  name: string | undefined;
  description: string;
  /** The author has set `disable-model-invocation`. */
  isUnlisted: boolean;
}

/** The line that opens the front matter. Blank lines and comments, such as a licence, may come before it. */
const OPENING = /^\s*(?:<!--(?:(?!-->)[\s\S])*-->\s*)*---[^\S\r\n]*(?=[\r\n])/;
const CLOSING = /[\r\n](?:---|\.\.\.)[^\S\r\n]*(?=[\r\n]|$)/;
const CLOSERS: Record<string, string> = { '"': '"', "'": "'", "[": "]", "{": "}" };

/** By the text of the front matter, so that all the conversations of an isolate share one parse. */
const parsed = new BoundedCache<FrontMatter>(SKILL_LIMITS.cachedFrontMatterChars);

export function brokenSkill(path: string, problem: string): TurnlogError {
  return new TurnlogError("misconfigured", `The skill file ${JSON.stringify(path)} ${problem}.`);
}

/** Returns a SKILL.md's front matter, and the instructions after it. Errors name the file as `path`. */
export function readSkillMd(path: string, text: string): FrontMatter & { body: string } {
  const opening = OPENING.exec(text)?.[0];
  if (!opening)
    throw brokenSkill(
      path,
      'has no front matter: start it with "---", a name, a description and "---", each on a line',
    );
  const rest = text.slice(opening.length);
  const closing = CLOSING.exec(rest);
  if (!closing) throw brokenSkill(path, 'needs a line with "---" at the end of its front matter');
  const yaml = rest.slice(0, closing.index);
  let fields = parsed.get(yaml);
  if (!fields) {
    // A slice would keep the whole file in memory, so the cache gets a copy.
    const copy = structuredClone(yaml);
    fields = parseFrontMatter(path, unindented(copy.replace(/\r\n?/g, "\n")));
    parsed.set(copy, fields, copy.length);
  }
  return { ...fields, body: rest.slice(closing.index + closing[0].length) };
}

/** Removes the first key's indentation from every line. */
function unindented(yaml: string): string {
  const indentation = /^[ \t]*(?=[^\s#])/m.exec(yaml)?.[0] ?? "";
  return yaml.replaceAll(`\n${indentation}`, "\n");
}

function parseFrontMatter(path: string, yaml: string): FrontMatter {
  const whole = parseYaml(yaml);
  const field = (key: string): string | undefined => {
    const [written, again] = writtenValues(yaml, key);
    if (again !== undefined) throw brokenSkill(path, `has \`${key}\` twice`);
    const value = written === undefined ? whole?.[key] : readValue(path, key, written, whole?.[key]);
    if (value !== undefined && value !== null && typeof value !== "string")
      throw brokenSkill(path, `needs a text as its \`${key}\`: put it in quotes`);
    return value?.replace(/\s+/g, " ").trim() || undefined;
  };
  const [name, description] = [field("name"), field("description")];
  if (!description) throw brokenSkill(path, "needs a `description` in its front matter, to say when the skill applies");
  return { name, description, isUnlisted: /^(true|yes)$/i.test(field("disable-model-invocation") ?? "") };
}

/** The mapping that `yaml` holds, or undefined if it is not valid. Every scalar is a string, as in `name: 2048`. */
function parseYaml(yaml: string): Record<string, unknown> | undefined {
  const document = parseDocument(yaml, { schema: "failsafe", logLevel: "error" });
  if (document.errors.length + document.warnings.length > 0) return undefined;
  try {
    const value: unknown = document.toJS();
    return isRecord(value) ? value : undefined;
  } catch {
    // YAML takes a text such as "*Always* use this" for an alias, and finds no anchor for it.
    return undefined;
  }
}

/** What follows `key:` wherever that starts a line, up to the next key or comment. */
function writtenValues(yaml: string, key: string): string[] {
  const pattern = new RegExp(`^${key}[ \\t]*[:：](.*(?:\\n(?![\\w.-]+[ \\t]*[:：](?!//)|#).*)*)`, "gim");
  return Array.from(yaml.matchAll(pattern), ([, value = ""]) => value);
}

/** A field's value. `valid` is the value that YAML gives, if the whole front matter is valid. */
function readValue(path: string, key: string, written: string, valid: unknown): unknown {
  const value = valid ?? parseYaml(`${key}: ${written}`)?.[key];
  // In valid YAML, the value's later lines are all indented.
  const text = (valid === undefined ? written : written.replace(/\n\S.*/s, "")).trim();
  const closer = CLOSERS[text.charAt(0)];
  // YAML would take "#general" for a comment, "&more" for an anchor, and an indented "Use when: …" for a mapping.
  const isMisread = !closer && (isRecord(value) || (key === "description" && /^&|^([^|>].*\s)?#\S/s.test(text)));
  if (value !== undefined && !isMisread) return value;
  if (closer && !text.includes(closer, 1)) throw brokenSkill(path, `has no closing ${closer} in its \`${key}\``);
  return text.replace(/^[|>][+-]?\s/, "");
}
