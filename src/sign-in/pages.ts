// The pages of a sign-in. Hono's `html` escapes every value, and scripts read values only from attributes.

import type { Context } from "hono";
import { html, raw } from "hono/html";
import type { TurnlogError } from "../common/error.ts";

type Html = ReturnType<typeof html>;

const STYLE = `
:root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }
main { max-width: 32rem; margin: 15vh auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem }
code { font-size: 1.8rem; user-select: all }
a { display: inline-block; padding: .5rem 1.5rem; border: 1px solid; border-radius: .4rem; text-decoration: none }`;

/**
 * Gives the confirmation code to the page that opened this window, if that page is on one of the app's origins, and
 * goes on or closes when the page has answered. The authorization server gets no reference to that page.
 */
const HAND_OVER_SCRIPT = `
const link = document.querySelector("a"), page = opener;
opener = null;
addEventListener("message", ({ source, data }) => {
  if (page && source === page) data === "confirmed" ? location.replace(link.href) : close();
});
for (const origin of new Set(link.dataset.origins.split(" "))) page?.postMessage({ code: link.dataset.code }, origin);`;

export function redirect(c: Context, url: string): Response {
  keepPrivate(c);
  c.header("Cross-Origin-Opener-Policy", "same-origin");
  return c.redirect(url);
}

export function continuePage(
  c: Context,
  server: string,
  url: string,
  handOver?: { code: string; origins: string[] },
): Promise<Response> {
  const data = handOver && html`data-code="${handOver.code}" data-origins="${handOver.origins.join(" ")}"`;
  const body = html`<p>Continue only if you asked for this in the chat. If someone sent you this link, close the page.</p>
    <p><a href="${url}" ${data}>Continue to ${new URL(url).host}</a></p>`;
  return page(c, `Sign in to ${new URL(server).host}`, body, handOver ? HAND_OVER_SCRIPT : "opener = null;");
}

export function codePage(c: Context, server: string, code: string): Promise<Response> {
  // The page that opened this window now sees it as closed. That ends its `signIn`, so that it can ask for the code.
  c.header("Cross-Origin-Opener-Policy", "same-origin");
  const body = html`<p>To finish, enter this code in the app where you asked to sign in.</p>
    <p><code>${code}</code></p>
    <p><strong>Never give the code to another person.</strong> It would let them use your account at
      ${new URL(server).host}. If someone sent you the link, close this page.</p>`;
  return page(c, "One more step", body);
}

export function signedInPage(c: Context, server: string): Promise<Response> {
  const body = html`<p>You can close this page. The conversation goes on by itself.</p>`;
  // Browsers let a script close only a window that was opened for it.
  return page(c, `You are signed in to ${new URL(server).host}`, body, "setTimeout(close, 1500);");
}

export function errorPage(c: Context, { status, message }: TurnlogError): Promise<Response> {
  c.status(status);
  return page(c, "The sign-in did not finish", html`<p>${message}</p>`);
}

async function page(c: Context, title: string, body: Html, script?: string): Promise<Response> {
  const nonce = crypto.randomUUID();
  keepPrivate(c);
  c.header(
    "Content-Security-Policy",
    `default-src 'none'; script-src 'nonce-${nonce}'; style-src 'nonce-${nonce}'; base-uri 'none'; frame-ancestors 'none'`,
  );
  return c.html(html`<!doctype html>
<html lang="en">
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <title>${title}</title>
  <style nonce="${nonce}">${raw(STYLE)}</style>
  <main>
    <h1>${title}</h1>
    ${body}
  </main>
  ${script && html`<script nonce="${nonce}">{${raw(script)}}</script>`}
</html>`);
}

/** The callback's address holds an authorization code, and a page may hold a confirmation code. */
function keepPrivate(c: Context): void {
  c.header("Cache-Control", "no-store");
  c.header("Referrer-Policy", "no-referrer");
}
