import { TurnlogError } from "../common/error.ts";
import { isIgnored, isSkillMd, type SkillFile, type SkillFiles } from "./files.ts";

/** The part of `node:fs` that is used here. Workers and Node both have it. */
interface FileSystem {
  readdirSync(path: string): string[];
  statSync(path: string, options: { throwIfNoEntry: false }): { isDirectory(): boolean } | undefined;
  readFileSync(path: string): Uint8Array;
}

declare const process: { getBuiltinModule(name: "node:fs"): FileSystem };

/**
 * Reads a folder of skills for `skills`. In a Worker, the files that wrangler has bundled are under `/bundle`. Call it
 * once, at the top of a module. Each SKILL.md is read at once, and any other file when the model loads it.
 *
 * @example
 * const library = skillsInFolder("/bundle/skills");
 */
export function skillsInFolder(folder: string): SkillFiles {
  // An import of node:fs would make every user of `skills` depend on that module.
  const fs = process.getBuiltinModule("node:fs");
  const isFolder = (path: string): boolean | undefined => fs.statSync(path, { throwIfNoEntry: false })?.isDirectory();
  if (!isFolder(folder)) {
    const hint = "In a Worker, wrangler.toml needs `find_additional_modules` and a rule for the folder's files.";
    throw new TurnlogError("misconfigured", `There is no folder of skills at ${JSON.stringify(folder)}. ${hint}`);
  }
  const filesIn = (parent: string): [string, SkillFile][] =>
    fs.readdirSync(parent).flatMap((name): [string, SkillFile][] => {
      if (isIgnored(name)) return [];
      const path = `${parent}/${name}`;
      if (isFolder(path)) return filesIn(path);
      return [[path, isSkillMd(name) ? fs.readFileSync(path) : () => fs.readFileSync(path)]];
    });
  return Object.freeze(Object.fromEntries(filesIn(folder.replace(/[\\/]$/, ""))));
}
