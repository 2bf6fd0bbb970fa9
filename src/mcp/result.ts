// Converts an MCP call's result to the form that is stored, and to the text that the model reads.

import { type CallToolResult, type ContentBlock, isCallToolResult } from "@modelcontextprotocol/client";
import { parseJson, toJsonText } from "../common/json.ts";
import { MAX_NAME_CHARS } from "../common/limits.ts";
import { cutToChars } from "../common/text.ts";
import type { ToolContext } from "../kernel/definition/context.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import type { Connection } from "./connection.ts";

/** The result as it is stored. If the server marks it as an error, this throws a `ToolError` with its text. */
export function resultOf(
  connection: Connection,
  { content, structuredContent, isError }: CallToolResult,
  context: ToolContext,
): CallToolResult {
  if (isError) throw new ToolError(connection.describe(renderResult({ content, structuredContent }), "model"));
  return { content: content.map((block) => attachBytes(block, context)), structuredContent };
}

/** Attaches a block's bytes to the call as a file, and returns the block without them. */
function attachBytes(block: ContentBlock, { attach }: ToolContext): ContentBlock {
  // `attach` is not awaited, because a file that is refused is reported in the call's result.
  const store = (base64: string, mediaType = "", name?: string): void =>
    void attach({ mediaType, name, data: `data:;base64,${base64}` });
  if (block.type === "image" || block.type === "audio") {
    store(block.data, block.mimeType);
    return { ...block, data: "" };
  }
  if (block.type !== "resource" || !("blob" in block.resource)) return block;
  const { blob, mimeType, uri } = block.resource;
  const lastSegment = uri.split(/[?#]/)[0]?.split("/").at(-1) ?? "";
  store(blob, mimeType, cutToChars(lastSegment, MAX_NAME_CHARS) || undefined);
  return { ...block, resource: { ...block.resource, blob: "" } };
}

/** The text that the model reads. `result` is the server's result, unless `onToolCall` has replaced it. */
export function renderResult(result: unknown): string {
  if (!isCallToolResult(result)) return typeof result === "string" ? result : toJsonText(result);
  const { content, structuredContent } = result;
  const parts = content.map(renderBlock);
  const json = toJsonText(structuredContent);
  // Most servers repeat their structured content as text. Sending both to the model would waste tokens.
  const repeatsIt = (part: string): boolean => JSON.stringify(parseJson(part)) === json;
  if (structuredContent !== undefined && !parts.some(repeatsIt)) parts.push(json);
  return parts.join("\n") || "(no content)";
}

function renderBlock(block: ContentBlock): string {
  switch (block.type) {
    case "text":
      return block.text;
    case "image":
    case "audio":
      return `[${block.type} (${block.mimeType})]`;
    case "resource_link":
      return `[link to ${block.name}: ${block.uri}]${block.description ? ` ${block.description}` : ""}`;
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return `[resource ${resource.uri}]\n${resource.text}`;
      return `[resource ${resource.uri} (${resource.mimeType ?? "binary"})]`;
    }
  }
}
