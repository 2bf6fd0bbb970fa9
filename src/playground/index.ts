// The playground's route. The page is one document, so it works under any path and needs no assets.
import type { Handler } from "hono";
import { html, raw } from "hono/html";
import { basePath } from "hono/route";
import { TurnlogError } from "../common/error.ts";
import { ICON, POLICY, SCRIPT, STYLE } from "./built.js";

/**
 * The options of `playground`. They are written into the page, where anyone can read them, so put no secret in them.
 */
export interface PlaygroundOptions {
  /**
   * The path that `createApp` is mounted at, on the page's origin. Default: the base path of the app that serves the
   * page.
   */
  api?: string;
  /** The header in which the token is sent unchanged. Default: `Authorization`, with `Bearer` before the token. */
  header?: string;
  /** Example messages that an empty conversation offers as buttons. */
  suggestions?: readonly { label: string; content: string }[];
  /** A line of text under the message box. */
  notice?: string;
}

const HEADERS = {
  "Content-Security-Policy": POLICY,
  "Referrer-Policy": "no-referrer",
  "X-Content-Type-Options": "nosniff",
  // A proxy that rewrote the script would break its hash.
  "Cache-Control": "no-cache, no-transform",
};

/**
 * A page on which to chat with your agent beside its event log. It holds no data: all that it shows comes through
 * your app's routes, and so passes `auth`.
 *
 * @example
 * app.get("/playground", playground());
 */
export function playground<Env extends object>(
  options: PlaygroundOptions | ((env: Env) => PlaygroundOptions) = {},
): Handler<{ Bindings: Env }> {
  return (c) => {
    const { api = basePath(c), header, suggestions, notice } = typeof options === "function" ? options(c.env) : options;
    if (!/^(\/(?![/\\])[^?#]*)?$/.test(api))
      throw new TurnlogError("misconfigured", 'playground needs a path on its own origin as `api`, such as "/agent".');
    const settings: PlaygroundOptions = { api, header, suggestions, notice };
    const page = html`<!doctype html>
<html lang="en" data-settings="${JSON.stringify(settings)}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content">
<meta name="color-scheme" content="light dark">
<title>turnlog playground</title>
<link rel="icon" href="${ICON}">
<style>${raw(STYLE)}</style>
<script type="module">${raw(SCRIPT)}</script>
</head>
<body><noscript>The playground needs JavaScript.</noscript></body>
</html>`;
    return c.html(page, 200, HEADERS);
  };
}
