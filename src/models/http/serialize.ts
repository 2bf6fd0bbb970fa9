import type { ToolSpec } from "../../events/values.ts";

/** `JSON.stringify` escapes a surrogate only when it is alone. Backslashes are matched so as to be skipped. */
const LONE_SURROGATE = /\\\\|\\ud[89a-f]../g;

/** JSON with no lone surrogate, for which strict parsers refuse a whole request. */
export function toWireJson(value: object): string {
  const json = JSON.stringify(value);
  return json.includes("\\ud") ? json.replace(LONE_SURROGATE, (found) => (found === "\\\\" ? found : "\ufffd")) : json;
}

/** A schema without the `$schema` keyword, which some providers refuse. */
export function toWireSchema({ $schema: _, ...schema }: Record<string, unknown>): Record<string, unknown> {
  return schema;
}

/** Gives a function that serializes tools in the form of `shape`, each only once. */
export function toolWriter(shape: (tool: ToolSpec) => object): (tools: readonly ToolSpec[]) => string[] {
  const cache = new WeakMap<ToolSpec, string>();
  const write = (tool: ToolSpec): string => {
    const { name, description, parameters } = tool;
    const json = toWireJson(shape({ name, description, parameters: toWireSchema(parameters) }));
    cache.set(tool, json);
    return json;
  };
  return (tools) => tools.map((tool) => cache.get(tool) ?? write(tool));
}

/** The parts of a request's body. The history and the tools are JSON already. */
interface BodyParts {
  fields: Record<string, unknown>;
  /** The user's `settings.body`. It wins over `fields`, adds to the tools, and cannot replace the history. */
  extra: Record<string, unknown> | undefined;
  historyField: string;
  history: string[];
  tools: string[];
}

export function joinBody({ fields, extra = {}, historyField, history, tools }: BodyParts): string {
  const allTools = Array.isArray(extra.tools) ? [...tools, ...extra.tools.map(toWireJson)] : tools;
  const head = toWireJson({ ...fields, ...extra, [historyField]: undefined, tools: undefined }).slice(0, -1);
  const tail = allTools.length > 0 ? `,"tools":[${allTools.join(",")}]` : "";
  return `${head},"${historyField}":[${history.join(",")}]${tail}}`;
}
