// The output items of tools that the provider runs itself.
import type { Json } from "../../common/json.ts";
import type { ProviderCall } from "../../events/values.ts";
import { argumentsOf, type Fields, fieldsOf, textOf } from "../fields.ts";
import { newToolCallId } from "../reply.ts";

/** These are whole as they come. A call that waits for the client, such as `computer_call`, is refused without its output. */
const PROVIDER_ITEM = /^(?:(?:web_search|file_search|code_interpreter|mcp)_call|mcp_list_tools)$/;

export function isProviderItem(item: Fields): boolean {
  return PROVIDER_ITEM.test(textOf(item.type));
}

/** The item as clients are shown it, if it is a call. */
export function toProviderCall(item: Fields): ProviderCall | undefined {
  const type = textOf(item.type);
  if (!type.endsWith("_call")) return undefined;
  const { sources, ...action } = fieldsOf(item.action);
  const result: Json | undefined = item.results ?? item.outputs ?? item.output ?? sources;
  const error = argumentsOf(item.error) || (item.status === "failed" ? "The tool failed." : "");
  return {
    id: newToolCallId(),
    name: textOf(item.name) || type.replace(/_call$/, ""),
    arguments: argumentsOf(item.arguments) || JSON.stringify({ queries: item.queries, code: item.code, ...action }),
    ...(result !== undefined && { result }),
    ...(error && { error }),
  };
}
