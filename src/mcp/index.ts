// MCP servers as tools. It needs the optional peer `@modelcontextprotocol/client`.
export { mcp } from "./mcp.ts";
export type { McpCall, McpOptions, McpToolInfo } from "./options.ts";
