import { type Bundle, definitionOf } from "../agent/agent.ts";
import { tool } from "../kernel/definition/tool.ts";
import { DESCRIPTION } from "./description.ts";
import { handleScript } from "./handler.ts";
import { type ScriptsOptions, settingsOf, TOOL_NAME } from "./options.ts";
import { previewsOver } from "./previews.ts";

/**
 * Adds the tool `run_script`, with which the model runs JavaScript that calls the other tools and reads results and
 * files. Large JSON results and tables then reach the model as previews.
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
    Object.assign(definitionOf(agent).previews, previewsOver(settings.inlineChars));
  };
}
