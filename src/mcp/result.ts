// What the model reads of a result.
import { type ContentBlock, isCallToolResult } from "@modelcontextprotocol/client";
import { toJsonText } from "../common/json.ts";

/** `result` is the server's, unless `onToolCall` has put something else in its place. */
export function renderResult(result: unknown): string {
  if (!isCallToolResult(result)) return typeof result === "string" ? result : toJsonText(result);
  const { content, structuredContent } = result;
  const parts = content.map(renderBlock);
  const json = toJsonText(structuredContent);
  if (structuredContent !== undefined && !parts.some((part) => isSameJson(part, json))) parts.push(json);
  return parts.join("\n") || "(no content)";
}

/** Most servers repeat their structured content as text, and the model need not pay for both. */
function isSameJson(text: string, json: string): boolean {
  try {
    return JSON.stringify(JSON.parse(text)) === json;
  } catch {
    return false;
  }
}

/** A tool's message is text, and base64 would fill the context with nothing that a model can read. */
function renderBlock(block: ContentBlock): string {
  switch (block.type) {
    case "text":
      return block.text;
    case "image":
    case "audio":
      return `[${block.type} (${block.mimeType}), not shown]`;
    case "resource_link":
      return `[link to ${block.name}: ${block.uri}]${block.description ? ` ${block.description}` : ""}`;
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return `[resource ${resource.uri}]\n${resource.text}`;
      return `[resource ${resource.uri} (${resource.mimeType ?? "binary"}), not shown]`;
    }
  }
}
