import { type Bundle, definitionOf } from "../agent/agent.ts";
import { TurnlogError } from "../common/error.ts";
import type { Context } from "../kernel/definition/context.ts";
import type { Dynamic } from "../kernel/definition/definition.ts";
import type { SkillFiles } from "./files.ts";
import { type Library, libraryOf } from "./library.ts";
import { SKILL_LIMITS } from "./limits.ts";
import { listingOf } from "./listing.ts";
import { loadSkillTool } from "./load-skill.ts";

/** The options of `skills`. */
export interface SkillsOptions {
  /**
   * The most tokens that the skills' names and descriptions may take. They never take more than a tenth of the model's
   * context window. Past that, the list is shortened and the model searches by keywords. Default: 10,000.
   */
  maxListTokens?: number;
  /** Gets the error of each broken skill, which is then left out. Without this option, the error is thrown. */
  onError?(error: TurnlogError): void;
}

/**
 * Gives the model a library of skills in the Agent Skills format. The model sees each skill's name and description,
 * and gets the rest with the tool `load_skill`. A loaded skill outlives pruning. If `source` is a function, it is called
 * at each step and each load, and can give each user different skills.
 *
 * @example
 * agent.use(skills({ "refunds/SKILL.md": text, "refunds/references/limits.md": more }));
 */
export function skills(source: Dynamic<SkillFiles>, options: SkillsOptions = {}): Bundle {
  const { maxListTokens = SKILL_LIMITS.listTokens, onError } = options;
  if (!(maxListTokens >= 0))
    throw new TurnlogError("misconfigured", "`skills` needs a number of 0 or more as its `maxListTokens`.");
  let previous: Library | undefined;
  const read = (files: SkillFiles): Library => {
    const library = libraryOf(files, previous);
    if (library === previous) return library;
    for (const error of library.errors) {
      if (!onError) throw error;
      onError(error);
    }
    previous = library;
    return library;
  };

  let libraryFor: (context: Context) => Library | Promise<Library>;
  if (typeof source === "function") libraryFor = async (context) => read(await source(context));
  else {
    const library = read(source);
    const [path] = Object.keys(source);
    if (path !== undefined && library.skills.size + library.errors.length === 0) {
      const problem = `None of the files that \`skills\` got, such as ${JSON.stringify(path)}, is a SKILL.md.`;
      throw new TurnlogError("misconfigured", `${problem} Give paths such as "refunds/SKILL.md".`);
    }
    libraryFor = () => library;
  }

  const loadSkill = loadSkillTool(libraryFor);
  return (agent) => {
    const definition = definitionOf(agent);
    if (definition.fixedTool(loadSkill.name))
      throw new TurnlogError("misconfigured", "An agent can use `skills` only once: give it all the files together.");
    definition.addTools([loadSkill]);
    definition.addInstructions("`skills`", async (context, { contextWindow }) => {
      const library = await libraryFor(context);
      if (library.skills.size === 0) return { unusedTool: loadSkill.name };
      return { text: listingOf(library, Math.min(maxListTokens, contextWindow * SKILL_LIMITS.listShare)) };
    });
  };
}
