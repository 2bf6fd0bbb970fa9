import { type Bundle, definitionOf } from "../agent/agent.ts";
import { addFileConverter } from "../features/files/converters.ts";
import { tool } from "../kernel/definition/tool.ts";
import { DESCRIPTION } from "./description.ts";
import { handleScript } from "./handler.ts";
import { officeConverter } from "./office.ts";
import { type ScriptsOptions, settingsOf, TOOL_NAME } from "./options.ts";
import { previewsOver } from "./previews.ts";

/**
 * Adds the tool `run_script`, with which the model runs JavaScript that calls the other tools and reads results and
 * files. Large JSON results and tables then reach the model as previews, and Office files as text.
 *
 * @example
 * agent.use(scripts());
 */
export function scripts(options: ScriptsOptions = {}): Bundle {
  const settings = settingsOf(options);
  const runScript = tool<{ code: string }>({
    name: TOOL_NAME,
    description: DESCRIPTION,
    schema: { type: "object", properties: { code: { type: "string" } }, required: ["code"] },
    // A script has no side effect of its own, and its calls are not repeated.
    idempotent: true,
    timeout: options.timeout,
    handler: ({ code }, context) => handleScript(code, context, settings),
  });
  return (agent) => {
    agent.addTools([runScript]);
    const definition = definitionOf(agent);
    Object.assign(definition.previews, previewsOver(settings.inlineChars));
    if (!definition.converters.has(officeConverter.name)) addFileConverter(definition, officeConverter);
  };
}
