// Sorts a map of files into skills.

import { TurnlogError } from "../common/error.ts";
import { isRecord } from "../common/json.ts";
import {
  isContents,
  isIgnored,
  isSkillMd,
  keyOfSkill,
  type SkillFile,
  type SkillFiles,
  segmentsOf,
  textOf,
} from "./files.ts";
import { brokenSkill, readSkillMd } from "./front-matter.ts";
import { SKILL_LIMITS } from "./limits.ts";

export interface Skill {
  name: string;
  description: string;
  isUnlisted: boolean;
  /** The path of the SKILL.md, as it was given. */
  path: string;
  /** The skill's other files, by their paths within its folder. */
  files: Map<string, SkillFile>;
  /** Returns the SKILL.md's text after the front matter. */
  instructions(): string;
}

export interface Library {
  /** By `keyOfSkill`, and sorted by that key. */
  skills: ReadonlyMap<string, Skill>;
  /** An error for each skill that was left out. */
  errors: TurnlogError[];
  /** A copy of the files that the library was read from. */
  given: ReadonlyMap<string, SkillFile>;
}

/** The folders that the format gives a skill. A SKILL.md in one of them is a template or an example, not a skill. */
const RESOURCE_FOLDERS = new Set(["assets", "references", "scripts"]);

const libraries = new WeakMap<SkillFiles, Library>();

/** The skills in `files`. An earlier library is used again only if it has exactly the same files. */
export function libraryOf(files: SkillFiles, previous: Library | undefined): Library {
  if (!isRecord(files) || Symbol.iterator in files || files instanceof Promise)
    throw new TurnlogError(
      "misconfigured",
      '`skills` needs an object of files, such as { "refunds/SKILL.md": text }, or a function that gives one.',
    );
  const paths = Object.keys(files);
  const known = libraries.get(files) ?? previous;
  const isSame =
    known?.given.size === paths.length &&
    paths.every((path) => known.given.has(path) && known.given.get(path) === files[path]);
  const library = isSame ? known : readLibrary(new Map(Object.entries(files)));
  libraries.set(files, library);
  return library;
}

function readLibrary(given: ReadonlyMap<string, SkillFile>): Library {
  const skills = new Map<string, Skill>();
  const errors: TurnlogError[] = [];
  for (const folder of foldersOf(given)) {
    try {
      const skill = readSkill(folder);
      const other = skills.get(keyOfSkill(skill.name));
      if (other) throw brokenSkill(skill.path, `has the same name as ${JSON.stringify(other.path)}: rename one`);
      skills.set(keyOfSkill(skill.name), skill);
    } catch (error) {
      if (!(error instanceof TurnlogError)) throw error;
      errors.push(error);
    }
  }
  return { skills: new Map([...skills].sort(byKey)), errors, given };
}

/** The order depends on no locale, so the same files always give the same prompt. */
function byKey([a]: [string, unknown], [b]: [string, unknown]): number {
  return a < b ? -1 : 1;
}

interface Folder extends Pick<Skill, "path" | "files"> {
  name: string | undefined;
  skillMd: SkillFile;
}

/** The skills' folders. A file belongs to the innermost one that holds it. */
function foldersOf(given: ReadonlyMap<string, SkillFile>): Folder[] {
  const all = [...given].sort(byKey).map(([path, file]) => ({ path, file, segments: segmentsOf(path) }));
  const folders = new Map<string, Folder>();
  const placeOf = (segments: string[]): { folder: Folder; inside: string[] } | undefined => {
    for (let depth = segments.length - 1; depth >= 0; depth--) {
      const folder = folders.get(segments.slice(0, depth).join("/"));
      if (folder) return { folder, inside: segments.slice(depth) };
    }
    return undefined;
  };
  const outermostFirst = all
    .filter(({ path }) => isSkillMd(path))
    .sort((a, b) => a.segments.length - b.segments.length);
  for (const { path, file, segments } of outermostFirst) {
    const inside = placeOf(segments)?.inside;
    if (inside && (inside.length === 1 || inside.some(isIgnored) || RESOURCE_FOLDERS.has(inside[0] ?? ""))) continue;
    folders.set(segments.slice(0, -1).join("/"), { path, name: segments.at(-2), skillMd: file, files: new Map() });
  }
  for (const { path, file, segments } of all) {
    const place = placeOf(segments);
    if (place && place.folder.path !== path && !place.inside.some(isIgnored))
      place.folder.files.set(place.inside.join("/"), file);
  }
  return [...folders.values()];
}

function readSkill({ path, name: folderName, skillMd, files }: Folder): Skill {
  if (!isContents(skillMd)) throw brokenSkill(path, "needs to be given as text or bytes");
  const read = (): ReturnType<typeof readSkillMd> => {
    const text = textOf(skillMd);
    if (text === undefined) throw brokenSkill(path, "is not text in UTF-8: save it in that encoding");
    return readSkillMd(path, text);
  };
  const { name = folderName, description, isUnlisted } = read();
  if (!name || name.length > SKILL_LIMITS.nameChars)
    throw brokenSkill(path, `needs a \`name\` of 1 to ${SKILL_LIMITS.nameChars} characters`);
  for (const [inside, file] of files) {
    if (!isContents(file) && typeof file !== "function")
      throw brokenSkill(path.replace(/[^\\/]*$/, "") + inside, "needs to be given as text, bytes or a function");
  }
  // The body is read again when it is loaded, so that a library given as bytes is not in memory twice.
  return { name, description, isUnlisted, path, files, instructions: () => read().body.replace(/\r\n?/g, "\n").trim() };
}
