// Removes an access token from a server's responses. A server that echoes it would otherwise put it in the log.

/** A shorter token could also be an ordinary word of the response. */
const MIN_TOKEN_CHARS = 12;
const REDACTED = "[redacted]";

export function withoutToken(response: Response, token: string): Response {
  if (!response.body || token.length < MIN_TOKEN_CHARS) return response;
  // Some JSON encoders escape a slash, which a base64 token may hold.
  const forms = [...new Set([token, token.replaceAll("/", "\\/"), encodeURIComponent(token)])];
  let held = "";
  const scrub = new TransformStream<string, string>({
    transform(chunk, controller) {
      const text = forms.reduce((rest, form) => rest.replaceAll(form, REDACTED), held + chunk);
      // Only an ending that may be the start of the token is held back, so a whole event is never delayed.
      const end = Math.min(...forms.map((form) => startOfPartial(text, form)));
      held = text.slice(end);
      if (end > 0) controller.enqueue(text.slice(0, end));
    },
    flush(controller) {
      if (held) controller.enqueue(held);
    },
  });
  const body = response.body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(scrub)
    .pipeThrough(new TextEncoderStream());
  return new Response(body, response);
}

/** Where the longest ending of `text` starts that is a beginning of `form`, or else the length of `text`. */
function startOfPartial(text: string, form: string): number {
  for (let start = Math.max(0, text.length - form.length + 1); start < text.length; start++) {
    if (text[start] === form[0] && form.startsWith(text.slice(start))) return start;
  }
  return text.length;
}
