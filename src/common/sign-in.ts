// What the app and a page both know of sign-ins to MCP servers.

export const SIGN_IN_PATHS = {
  link: "/mcp/sign-in",
  callback: "/mcp/callback",
  clientMetadata: "/mcp/client.json",
  connections: "/mcp/connections",
} as const;

/** On a link: a page of the app has opened this window, and waits for its confirmation code. */
export const WINDOW_PARAMETER = "window";

/** An MCP server that a user is signed in to. */
export interface McpConnection {
  /** What `signOut` takes. */
  id: string;
  /** The server's origin. The rest of its address is left out, because it may hold a key. */
  server: string;
  /** The server's `prefix`, if it has one. */
  name?: string;
  /** The scopes that were granted, separated by spaces. */
  scope?: string;
  /** When the user signed in, in milliseconds since 1970. */
  signedInAt: number;
}
