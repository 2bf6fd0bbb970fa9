// The tool that gives the model a skill's instructions and files.

import * as z from "zod";
import type { MaybePromise } from "../common/async.ts";
import { refusalOr } from "../common/error.ts";
import type { Context, ToolContext } from "../kernel/definition/context.ts";
import { type Tool, ToolError, tool } from "../kernel/definition/tool.ts";
import { comparable, keyOfSkill, segmentsOf, textOf } from "./files.ts";
import type { Library, Skill } from "./library.ts";
import { SKILL_LIMITS } from "./limits.ts";
import { lineOf, nearestSkills } from "./listing.ts";

const Params = z.strictObject({
  name: z.string().describe("The skill's name"),
  file: z.string().optional().describe("The path of one of the skill's files. Leave it out to get the instructions."),
});

export function loadSkillTool(libraryFor: (context: Context) => MaybePromise<Library>): Tool {
  return tool({
    name: "load_skill",
    description: "Loads the instructions of one of your skills, or a file that those instructions refer to.",
    schema: Params,
    readOnly: true,
    // Files are not kept, because they would crowd out the instructions of other skills.
    keepResult: ({ name, file }) => meansInstructions(name, file) && keyOfSkill(name),
    async handler({ name, file = "" }, context) {
      const skill = findSkill(await libraryFor(context), name);
      return meansInstructions(name, file) ? instructionsOf(skill) : loadFile(skill, file, context);
    },
  });
}

/** The paths within a skill that `file` may mean. Models often start a path with the skill's own folder. */
function pathsOf(folder: string, file: string): string[] {
  const segments = segmentsOf(file.trim());
  const isPrefixed = keyOfSkill(segments[0] ?? "") === keyOfSkill(folder);
  return isPrefixed ? [segments.join("/"), segments.slice(1).join("/")] : [segments.join("/")];
}

function meansInstructions(name: string, file: string | undefined): boolean {
  return pathsOf(name, file ?? "").some((path, index) => (index === 0 && !path) || comparable(path) === "skill.md");
}

function findSkill(library: Library, name: string): Skill {
  const skill = library.skills.get(keyOfSkill(name));
  if (skill) return skill;
  const lines = nearestSkills(library, name).map((near) => lineOf(near));
  const hint = lines.length > 0 ? `The nearest are:\n${lines.join("\n")}` : "No skill has those words either.";
  throw new ToolError(`No skill has that name. ${hint}`);
}

function instructionsOf(skill: Skill): string {
  const instructions = skill.instructions() || skill.description;
  return skill.files.size > 0 ? `${instructions}\n\n${fileListOf(skill)}` : instructions;
}

function fileListOf({ files }: Skill): string {
  if (files.size === 0) return "This skill has no other files.";
  const lines = [...files.keys()].slice(0, SKILL_LIMITS.listedFiles).map((path) => `- ${path}`);
  if (files.size > lines.length) lines.push(`${files.size - lines.length} more are not listed.`);
  return `This skill's files, which load_skill gives if you pass one as \`file\`:\n${lines.join("\n")}`;
}

/** `asked` is only ever compared with the skill's own paths, so no path can lead out of the skill. */
async function loadFile(skill: Skill, asked: string, context: ToolContext): Promise<string> {
  const folders = [skill.name, segmentsOf(skill.path).at(-2) ?? skill.name];
  // The model may have copied a Markdown link from the instructions, such as "my%20notes.md#limits".
  const forms = [asked, asked.replace(/#[^#/]*$/, "").replaceAll("%20", " ")];
  const paths = forms.flatMap((form) => folders.flatMap((folder) => pathsOf(folder, form)));
  const loosely = paths.map(comparable);
  const path =
    paths.find((one) => skill.files.has(one)) ??
    [...skill.files.keys()].find((one) => loosely.includes(comparable(one)));
  const file = path === undefined ? path : skill.files.get(path);
  if (file === undefined) throw new ToolError(`The skill has no such file. ${fileListOf(skill)}`);
  const contents = typeof file === "function" ? await file() : file;
  const text = textOf(contents);
  if (text !== undefined) return text;
  const refusal = await refusalOr(async () => {
    await context.attach({ name: path?.split("/").at(-1), mediaType: "application/octet-stream", data: contents });
  });
  if (refusal) throw new ToolError(`The file ${path} cannot be loaded. ${refusal.message}`);
  return `The file ${path} is attached.`;
}
