// What `turnlog/mcp` exports of OAuth. The parts that need Cloudflare are in `turnlog/sign-in`.
export type { McpConnection } from "../../common/sign-in.ts";
export type { Connections } from "./connections.ts";
export type { OAuthClient } from "./grants.ts";
export { type MemoryOAuth, type MemoryOAuthOptions, memoryOAuth } from "./memory.ts";
export type { McpOAuth, OAuthSettings } from "./options.ts";
