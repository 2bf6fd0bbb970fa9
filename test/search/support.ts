import { tool } from "turnlog";
import { type ToolSearchOptions, toolSearch } from "turnlog/search";
import * as z from "zod";
import { converse, simple } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";

export const weather = tool({
  name: "get_weather",
  description: "The forecast for a city",
  deferred: true,
  readOnly: true,
  schema: z.object({ city: z.string() }),
  handler: ({ city }) => `Sunny in ${city}`,
});

/** A deferred tool with no parameters. */
export const deferred = (name: string, description = name, options = {}) =>
  simple(name, () => `${name} ran`, { description, deferred: true, ...options });

/** `count` deferred tools of ten servers. */
export const many = (count: number) =>
  Array.from({ length: count }, (_, at) => deferred(`server${at % 10}_action_${at}`, `Does thing number ${at}`));

export const finding = (query: string) => ({ toolCalls: [{ name: "find_tools", arguments: { query } }] });
export const running = (name: string, given: unknown = {}) => ({
  toolCalls: [{ name: "call_tool", arguments: { name, arguments: given } }],
});

type Options = Parameters<typeof converse>[1] & { search?: ToolSearchOptions };

/** A conversation of an agent that uses `toolSearch`. */
export function searching(script: Parameters<typeof converse>[0], { search, install, ...options }: Options = {}) {
  const conversation = converse(script, {
    ...options,
    install(agent) {
      agent.use(toolSearch(search));
      install?.(agent);
    },
  });
  const results = () => descsOf(conversation.chat.log(), "PostToolCall");
  /** The names that each search gave. */
  const found = () =>
    results()
      .filter(({ toolCall }) => toolCall.name === "find_tools")
      .map(({ result }) => result.tools.map(({ name }) => name));
  return { ...conversation, results, found };
}

/** The names that each of `queries` finds among `tools`. */
export async function search(tools, queries: string[], options: Options = {}) {
  const toolCalls = queries.flatMap((query) => finding(query).toolCalls);
  const { chat, found } = searching([{ toolCalls }, "Done."], { tools, ...options });
  await chat.userMessage("Search");
  return found();
}
