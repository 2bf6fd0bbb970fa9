// The two tools that the model gets in place of the deferred ones.

import * as z from "zod";
import { failed } from "../kernel/calls/plan.ts";
import { type Tool, tool } from "../kernel/definition/tool.ts";
import { findTools, type SearchedTools } from "./find.ts";
import { CALL_TOOL } from "./wrap.ts";

/** One of `toolSearch`'s own tools. It is made for each step, because it reads that step's tools. */
export type OwnTool = (tools: SearchedTools) => Tool;

const FIND_SCHEMA = z.object({
  query: z.string().describe("What the tool should do, in a few keywords, or the exact names of tools"),
});

function callSchema(args: Record<string, unknown>): Record<string, unknown> {
  return {
    type: "object",
    properties: { name: { type: "string", description: "The tool's exact name" }, arguments: args },
    required: ["name", "arguments"],
    additionalProperties: false,
  };
}

/** `name` comes first, so that clients can be shown the real call while its arguments stream. */
const CALL_SCHEMAS = {
  // Without `additionalProperties`, a provider that constrains its model to the schema allows only `{}`.
  object: callSchema({ type: "object", description: "The tool's arguments", additionalProperties: true }),
  string: callSchema({ type: "string", description: "The tool's arguments, as the text of a JSON object" }),
};

export function searchTools(maxResults: number, argumentsAs: keyof typeof CALL_SCHEMAS): readonly OwnTool[] {
  return [findTool(maxResults), callTool(CALL_SCHEMAS[argumentsAs])];
}

function findTool(maxResults: number): OwnTool {
  const find = tool({
    name: "find_tools",
    description: `Search the many other tools that you have. Gives the best matches with their parameters, and you then run one with ${CALL_TOOL}. If you see the tools that you need among the listed names, give all their names in one query. Otherwise give one action in each query, in the language of the tools' names, and make all your searches in the same reply. If nothing fits, try other words.`,
    schema: FIND_SCHEMA,
    readOnly: true,
    // `plan` supplies the handler, because a search needs the turn's state as well as its context.
    handler: () => undefined,
  });
  return (tools) => ({
    ...find,
    plan: async ({ log, agent }, { params }) => {
      const limits = { maxResults, maxChars: agent.limits.maxRenderedChars };
      return { run: () => ({ tools: findTools(`${params.query}`, tools, log.state.withheld ?? [], limits) }) };
    },
  });
}

/** A well-formed call becomes a call of the real tool as it streams. Only the others reach this tool. */
function callTool(schema: Record<string, unknown>): OwnTool {
  const call = tool({
    name: CALL_TOOL,
    description: "Run a tool that find_tools has given you, with arguments that match its parameters.",
    schema,
    readOnly: true,
    handler: () => undefined,
  });
  const refusal = failed(`Nothing was run. Give the exact name of a tool, or call that tool without ${CALL_TOOL}.`);
  return () => ({ ...call, plan: async () => refusal });
}
