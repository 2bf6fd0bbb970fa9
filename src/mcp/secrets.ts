// Finds the credentials that are sent to a server, and removes tokens from its responses. A server that echoes a token
// would otherwise put it in the log.

/** A shorter token could also be an ordinary word of the response. */
const MIN_TOKEN_CHARS = 8;
/** Some servers take the key in the path, or under a custom name. A value of this length may be a key. */
const MIN_KEY_CHARS = 16;
const MAY_NAME_CREDENTIAL = /auth|key|token|secret|pass|cookie|session|sig|credential/i;
const NAMES_TOKEN = /^authorization$|(key|token|secret)$/i;

export function keysInPath({ pathname }: URL): string[] {
  return pathname.split("/").filter((segment) => segment.length >= MIN_KEY_CHARS);
}

/** Whether a header or a query parameter may be a credential. An error's text must not quote such a value. */
export function mayBeCredential(name: string, value: string): boolean {
  return MAY_NAME_CREDENTIAL.test(name) || value.length >= MIN_KEY_CHARS;
}

/** The headers' values that are clearly tokens. A result may well need the other values, such as a tenant's id. */
export function tokensInHeaders(headers: Record<string, string>): string[] {
  return Object.entries(headers)
    .flatMap(([name, value]) => (NAMES_TOKEN.test(name) ? `${value}`.trim().split(" ").slice(-1) : []))
    .filter((token) => token.length >= MIN_KEY_CHARS);
}

export function withoutTokens(response: Response, tokens: readonly string[]): Response {
  const patterns = tokens.filter((token) => token.length >= MIN_TOKEN_CHARS).map(patternOf);
  if (!response.body || patterns.length === 0) return response;
  const anyToken = new RegExp(patterns.join("|"), "gi");
  // A token holds no line break, and a server-sent event ends in one. So whole lines are passed on without delay.
  let line = "";
  const scrub = new TransformStream<string, string>({
    transform(chunk, controller) {
      const end = Math.max(chunk.lastIndexOf("\n"), chunk.lastIndexOf("\r")) + 1;
      if (end > 0) {
        controller.enqueue((line + chunk.slice(0, end)).replace(anyToken, "[redacted]"));
        line = "";
      }
      line += chunk.slice(end);
    },
    flush: (controller) => controller.enqueue(line.replace(anyToken, "[redacted]")),
  });
  const body = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(scrub)
    .pipeThrough(new TextEncoderStream());
  return new Response(body, response);
}

/**
 * Matches the token also where its punctuation is escaped: as in a URL, or as JSON encoders write `/`, `+` and `=`, once
 * or in JSON inside JSON.
 */
function patternOf(token: string): string {
  return token.replace(/[^a-z\d]/gi, (char) => {
    const hex = char.charCodeAt(0).toString(16);
    return `(?:\\\\{0,3}\\x${hex}|\\\\{1,2}u00${hex}|%${hex})`;
  });
}
