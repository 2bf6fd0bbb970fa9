// OAuth sign-in for MCP servers, on Cloudflare Workers. It needs the optional peer `@modelcontextprotocol/client`.
export type { Connections, McpConnection, McpOAuth, OAuthClient, OAuthSettings } from "../mcp/oauth/index.ts";
export { createAppWithSignIn, type SignInAppOptions } from "./app.ts";
export { type CredentialsBinding, CredentialsObject, type McpOAuthOptions, mcpOAuth } from "./object.ts";
