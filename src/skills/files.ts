// The files that skills are made of, and their paths.

import type { MaybePromise } from "../common/async.ts";
import { decoderFor } from "../models/attachments.ts";

export type Contents = string | Uint8Array | ArrayBuffer;

/** A file's text or bytes. Any file but a SKILL.md may also be a function, which is called when the file is loaded. */
export type SkillFile = Contents | (() => MaybePromise<Contents>);

/**
 * The files of some skills, by their paths. Each folder that has a SKILL.md is a skill.
 *
 * @example
 * const files: SkillFiles = { "refunds/SKILL.md": text, "refunds/references/limits.md": more };
 */
export type SkillFiles = Readonly<Record<string, SkillFile>>;

export function isContents(file: unknown): file is Contents {
  return typeof file === "string" || file instanceof Uint8Array || file instanceof ArrayBuffer;
}

/** A file's text without a byte order mark, or undefined if the file is not Unicode text. */
export function textOf(contents: Contents): string | undefined {
  if (typeof contents === "string") return contents.replace(/^\uFEFF/, "");
  try {
    const bytes = contents instanceof Uint8Array ? contents : new Uint8Array(contents);
    const text = decoderFor("text/plain", bytes).decode(bytes);
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

/** The names in a path that has either kind of slash. */
export function segmentsOf(path: string): string[] {
  return path.split(/[\\/]/).filter((segment) => segment !== "" && segment !== ".");
}

export function isSkillMd(path: string): boolean {
  return /(^|[\\/])skill\.md$/i.test(path);
}

/** Whether a file or folder of this name is no part of a skill, such as `.env` and `.DS_Store`. That covers `..` too. */
export function isIgnored(name: string): boolean {
  return name.startsWith(".") || name === "node_modules";
}

/** The form in which skills' names are compared. A user may ask for a skill as a command, such as "/refunds". */
export function keyOfSkill(name: string): string {
  return comparable(name).replace(/^\//, "");
}

/** The form in which names and paths are compared, because models and file systems differ in case and in accents. */
export function comparable(name: string): string {
  return name.trim().normalize().toLowerCase();
}
