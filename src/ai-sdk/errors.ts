// Converts the errors that a provider's package throws to `ModelError`.

import { isRecord, parseJson, toJson } from "../common/json.ts";
import { fieldsOf } from "../models/fields.ts";
import { classify, type Sent } from "../models/http/errors.ts";
import { ModelError } from "../models/model.ts";
import { toDetail } from "../models/redact.ts";

/**
 * Matches text that looks like an API key: a well-known prefix, a long run of letters and digits, or a word with a
 * digit or an asterisk that follows "key", "token" or "bearer".
 */
const KEY_LIKE =
  /\b(?:sk-|AIza|gsk_|xai-)[\w*.-]{4,}|\b[a-z\d]{32,}|(?<=\b(?:key|token|bearer)(?: provided)?[\s:="'\\]{1,4})(?=[\w.-]{0,64}[\d*])[\w*.-]{8,}/gi;
/** Bounds the cost of redaction, which compares each key with every word of the error. */
const MAX_KEYS = 16;

const WRONG_SETTINGS = "The provider's package refused the model's settings. Check `providerOptions`.";
const UNSUPPORTED = "The model provider does not take something in the request.";
const BROKEN = "The model provider could not be reached, or sent a broken reply. Try again.";

/** Classifies an error from a provider's package. `started` says whether part of the reply had already arrived. */
export function toModelError(error: unknown, started: boolean, { secrets, tools }: Sent): ModelError {
  if (error instanceof ModelError) return error;
  const fields: Record<string, unknown> = isRecord(error) ? error : { message: String(error) };
  const { name, message = "", statusCode: status, responseBody, responseHeaders, cause } = fields;
  const secretsIn = (text: string): string[] => [...secrets, ...(text.match(KEY_LIKE) ?? []).slice(0, MAX_KEYS)];

  if (error instanceof Error && typeof status === "number" && status >= 300) {
    const text = String(responseBody || message);
    const body = parseJson(text) ?? text;
    // OpenAI's package invents an HTTP status for an error inside a 200 response, so that status is ignored.
    const failed = fieldsOf(fieldsOf(body).response).error;
    if (failed) return classify({ body: failed, started }, { secrets: secretsIn(text), tools });
    const given = Object.entries(fieldsOf(responseHeaders));
    const headers = new Headers(given.map(([header, value]) => [header, String(value)]));
    return classify({ body, response: { status, headers }, started }, { secrets: secretsIn(text), tools });
  }
  // An error inside a 200 response arrives as plain data, and not as an `Error`.
  if (!(error instanceof Error)) {
    const { data, ...rest } = fieldsOf(toJson(fields));
    const failed = fieldsOf(fieldsOf(data).response).error;
    const body = failed ?? { status_code: rest.statusCode ?? null, details: fieldsOf(data).details ?? null, ...rest };
    return classify({ body, started }, { secrets: secretsIn(JSON.stringify(body)), tools });
  }

  const errorText = cause instanceof Error ? `${message}: ${cause.message}` : String(message);
  const refusal = { detail: toDetail(errorText, secretsIn(errorText)), refused: !started };
  // Errors are recognized by name, because each package has its own copy of the error classes.
  switch (name) {
    case "AI_LoadAPIKeyError":
      return new ModelError("provider_auth", "The model has no API key.", { ...refusal, misconfigured: true });
    case "AI_LoadSettingError":
    case "AI_InvalidArgumentError":
      return new ModelError("provider_rejected", WRONG_SETTINGS, { ...refusal, misconfigured: true });
    case "AI_UnsupportedFunctionalityError":
    case "AI_InvalidPromptError":
      return new ModelError("provider_rejected", UNSUPPORTED, { ...refusal, reported: true });
    default:
      return new ModelError("provider_unavailable", BROKEN, { ...refusal, retryable: true });
  }
}
