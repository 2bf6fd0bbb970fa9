// Classifies a provider's error by its status and text, and decides whether to retry.

import { isRecord, type Json, parseJson } from "../../common/json.ts";
import { type Fields, fieldsOf, textOf } from "../fields.ts";
import { ModelError, type ModelErrorCode } from "../model.ts";
import { toDetail } from "../redact.ts";
import { type SentTool, toolMistakeIn } from "./tool-errors.ts";

const phrases = (...patterns: string[]): RegExp => new RegExp(patterns.join("|"), "i");
const OVERFLOW = phrases(
  "context[_ ](?:length|window|size)[_ ](?:has been |is )?(?:exceeded|limit)",
  "exceeds? (?:the |this )?(?:model's )?(?:available |maximum )?context",
  "maximum (?:context|prompt) length",
  "(?:prompt|input) (?:is )?too long",
  "input token count.{0,80}exceeds the maximum",
  "reduce the length of the messages",
  "too large for model with",
  "tokens_limit_reached",
  "greater than the context length",
  "longer than the (?:model's context length|maximum model length)",
  "exceeded model token limit",
);
const TOO_LARGE = phrases("(?:request|entity|payload|body)[_ ](?:is )?too[_ ]large", "payload size exceeds");
const TOKEN_RATE = phrases("tokens per min", "\\b[IO]?TPM\\b");
const REGION = phrases(
  "unsupported[_ ](?:countr|region|location)",
  "(?:country|region|territory|location) (?:is )?not supported",
  "not (?:available|supported) in your (?:country|region|location)",
  // This is the whole of Anthropic's message.
  '"Request not allowed"',
);
const NO_CREDIT = phrases(
  "insufficient[_ ](?:quota|credits|balance|funds)",
  "credit[_ ]balance[_ ](?:is too low|exhausted)",
  "credits are depleted",
  "billing_(?:hard_limit|not_active|error)",
  "spend(?:ing)?[_ ](?:limit|cap(?![a-z]))",
  "usage_limit_exceeded",
  // Groq's monthly limit, OpenRouter's limit on a key, and LiteLLM's budget.
  "blocked_api_access",
  "key limit exceeded",
  "budget(?:_| has been )exceeded",
  "reached your (?:specified )?(?:workspace )?API usage limits",
  "daily free allocation",
  "quotaId[^,]{0,80}PerDay",
);
/** Per-minute limits use these phrases too, but then the provider also says how long to wait. */
const QUOTA = phrases("exceeded your current quota", "per[- ]day");
const WRONG_KEY = phrases("api[_ ]key[_ ](?:not valid|invalid|expired)", "(?:invalid|incorrect)[_ ](?:x-)?api[_ -]key");
const RATE_LIMIT = phrases("rate[_ ]limit", "too[_ ]many[_ ]requests", "resource_exhausted");
const OVERLOADED = phrases("overloaded", "over capacity", "capacity (?:temporarily )?exceeded", "high demand");
const FILTERED = phrases("moderation", "content[_ ](?:filter|policy)");
const BAD_REQUEST = phrases("invalid_(?:request|prompt|argument|image)");
/** The Responses API's error codes for a request that would fail again if it were retried. */
const REFUSING_CODE = phrases("image", "policy", "data_residency");
const REASONING_STATE = phrases(
  "(?:thinking|thought|reasoning).{0,80}signature",
  "signature.{0,80}(?:thinking|thought|reasoning)",
  "thinking`? blocks?",
  "encrypted[_ ]content",
  "reasoning_(?:content|details)",
  "\\brs_\\w",
);
const WRONG_MODEL = phrases(
  "model_(?:not_found|decommissioned)",
  '"not_found_error","message":"model: ',
  "model.{0,120}(?:does not exist|not found)",
  "(?:invalid|unknown|no such|not a valid)[_ ]model",
);
const WRONG_SETTING = phrases(
  "(?:unsupported|unknown|unrecognized)[_ ](?:parameter|value|request argument)",
  "invalid schema for",
  "data_residency",
  '"param":"(?:model|temperature|top_p|max_|reasoning|tool|parallel_|response_format|text\\.|stream)',
);
/**
 * Phrases that point at the history. They rule out a wrong setting as the cause, because treating a problem in the
 * history as a misconfiguration would leave the conversation failing permanently.
 */
const MENTIONS_HISTORY = phrases(
  '\\bmessages[.["]',
  "\\binput\\[",
  "(?:image|file|audio|pdf)[_ ](?:input|url|content|data)",
  "support (?:image|vision|file|audio|pdf)",
  "(?:item|file) with id",
);
/** The model wrote a call or an output that the provider could not parse. A retry usually succeeds. */
const BAD_GENERATION = phrases("tool_use_failed", "json_validate_failed", "output_parse_failed");
/** The statuses with which providers reject tools. An error inside a 200 response may have no status. */
const TOOL_STATUSES = [400, 404, 422, undefined];

const MESSAGES: Record<ModelErrorCode, string> = {
  provider_auth: "The model provider refused the API key. Check that it is right, and that it may use this model.",
  provider_quota: "The model provider's quota or credit is spent. Add credit or raise the limit with the provider.",
  provider_rate_limit: "The model provider is limiting requests. Try again later.",
  provider_region:
    "The model provider does not serve the region that this conversation runs in. Set `locationHint` to one that it does.",
  provider_rejected: "The model provider rejected the request.",
  request_too_large: "The request has more bytes than the model provider takes. Send fewer or smaller files.",
  provider_unavailable: "The model provider failed. Try again later.",
  provider_timeout: "The model provider took too long. Try again later.",
  context_overflow: "The conversation does not fit the model's context window.",
};
const WRONG_ADDRESS = "The model provider has no such model or address. Check the model's name and `baseURL`.";
const WRONG_SETTINGS = "The model provider rejected the request. Check the model's name and settings.";
const OVER_RATE =
  "The request has more tokens than the model provider allows in a minute. Raise that limit, or lower `contextWindow`.";

/** Thrown by a reader that finds an error inside a 200 response. `Exchange`, which knows the secrets, classifies it. */
export class StreamError extends Error {
  readonly body: Json;

  constructor(body: Json) {
    super("The provider reported an error");
    this.body = body;
  }
}

/** An error as the provider sent it. */
interface Failure {
  /** Parsed JSON, or text. */
  body: Json;
  /** Absent for an error inside a 200 response. */
  response?: Pick<Response, "status" | "headers">;
  /** Whether part of the reply had already arrived. */
  started?: boolean;
}

/** What was sent in the request that failed. */
export interface Sent {
  secrets: readonly string[];
  tools: readonly SentTool[];
}

/** Converts a provider's error to a `ModelError`, which says what went wrong and whether to retry. */
export function classify({ body, response, started }: Failure, { secrets, tools }: Sent): ModelError {
  const error = unwrap(body);
  // `input` and `failed_generation` are left out. They repeat the user's or the model's text, which could match any
  // phrase.
  const errorText = JSON.stringify(error, (key, value) => (key === "input" || key === "failed_generation" ? 0 : value));
  const status = response?.status ?? embeddedStatus(error);
  const retryAfterMs = waitInHeaders(response?.headers) ?? waitInText(errorText);
  const isBadGeneration = BAD_GENERATION.test(errorText);
  const detail = toDetail((response ? `HTTP ${response.status}: ` : "") + describe(error), secrets);
  // Tool errors are checked first, because they quote the tool, whose name and schema could match the other phrases.
  const toolMistake = !isBadGeneration && !started && TOOL_STATUSES.includes(status) && toolMistakeIn(errorText, tools);
  if (toolMistake) {
    return new ModelError("provider_rejected", toolMistake, {
      detail,
      refused: true,
      misconfigured: true,
      reported: true,
    });
  }
  const blamesReasoning = REASONING_STATE.test(errorText);
  const isRefusal = blamesReasoning || REFUSING_CODE.test(textOf(error.code));
  const code = isBadGeneration
    ? "provider_unavailable"
    : codeFor(status, errorText, retryAfterMs !== undefined, isRefusal);

  const neverFits = code === "provider_rate_limit" && exceedsRate(status, errorText);
  const transient = code === "provider_rate_limit" || code === "provider_unavailable" || code === "provider_timeout";
  const shouldRetry = response?.headers.get("x-should-retry");
  const mistake = code === "provider_rejected" && !blamesReasoning ? mistakeIn(status, errorText) : undefined;
  // Gateways also answer with an unexplained 403 or 404 when they block a text or a file.
  const isUnexplained =
    (status === 403 || status === 404) && !WRONG_KEY.test(errorText) && !WRONG_MODEL.test(errorText);
  const mayBeBilled = isBadGeneration || code === "provider_timeout" || (!response && code === "provider_unavailable");
  return new ModelError(code, neverFits ? OVER_RATE : (mistake ?? MESSAGES[code]), {
    retryable: transient
      ? shouldRetry !== "false" && !neverFits
      : code === "provider_rejected" && shouldRetry === "true",
    retryAfterMs,
    detail,
    refused: !started && !mayBeBilled,
    misconfigured:
      code === "provider_region" || ((mistake !== undefined || code === "provider_auth") && !isUnexplained),
    reported: true,
    blamesReasoning,
    overloaded: code === "provider_unavailable" && (status === 529 || OVERLOADED.test(errorText)),
  });
}

/** The message for the developer, if the provider rejected the model's name, its URL or a setting. */
function mistakeIn(status: number | undefined, errorText: string): string | undefined {
  if (MENTIONS_HISTORY.test(errorText)) return undefined;
  const isMisdirected = status !== undefined && (status < 400 || status === 404 || status === 405);
  if (isMisdirected || WRONG_MODEL.test(errorText)) return WRONG_ADDRESS;
  return WRONG_SETTING.test(errorText) ? WRONG_SETTINGS : undefined;
}

/** Whether this single request exceeds the per-minute limit, so that waiting cannot help. */
function exceedsRate(status: number | undefined, errorText: string): boolean {
  const [, limit, requested] = /Limit:? (\d+).{0,40}Requested:? ~?(\d+)/i.exec(errorText) ?? [];
  return limit ? Number(requested) > Number(limit) : status === 413 || TOO_LARGE.test(errorText);
}

function codeFor(
  status: number | undefined,
  errorText: string,
  hasRetryDelay: boolean,
  isRefusal: boolean,
): ModelErrorCode {
  if (status === 402 || NO_CREDIT.test(errorText) || (QUOTA.test(errorText) && !hasRetryDelay)) return "provider_quota";
  if (status === 401 || WRONG_KEY.test(errorText)) return "provider_auth";
  if (REGION.test(errorText)) return "provider_region";
  if (TOKEN_RATE.test(errorText)) return "provider_rate_limit";
  if (OVERFLOW.test(errorText)) return "context_overflow";
  if (status === 413 || TOO_LARGE.test(errorText)) return "request_too_large";
  if (status === undefined) {
    if (RATE_LIMIT.test(errorText)) return "provider_rate_limit";
    if (errorText.includes("authentication_error")) return "provider_auth";
    return isRefusal || BAD_REQUEST.test(errorText) || FILTERED.test(errorText)
      ? "provider_rejected"
      : "provider_unavailable";
  }
  if (status === 403) return FILTERED.test(errorText) ? "provider_rejected" : "provider_auth";
  if (status === 429) return "provider_rate_limit";
  if (status === 408 || status === 504 || status === 524) return "provider_timeout";
  return status === 409 || status === 498 || status >= 500 ? "provider_unavailable" : "provider_rejected";
}

/** Extracts the error object, which may be the body itself, text, in an array, or under `error` or `errors`. */
function unwrap(body: Json): Fields {
  const first = (value: Json | undefined): Json | undefined => (Array.isArray(value) ? value[0] : value);
  const outer = first(body);
  if (!isRecord(outer)) return { message: textOf(outer) };
  const inner = outer.error ?? first(outer.errors);
  return isRecord(inner) ? inner : outer;
}

function embeddedStatus(error: Fields): number | undefined {
  return [error.status_code, error.status, error.code].map(Number).find((status) => status >= 400 && status < 600);
}

/** The error's text. OpenRouter puts the upstream provider's error in `metadata.raw`. */
function describe(error: Fields): string {
  const raw = textOf(fieldsOf(error.metadata).raw);
  const cause = textOf(unwrap(parseJson(raw) ?? raw).message) || raw;
  const text = [textOf(error.error), textOf(error.message), cause].filter(Boolean).join(": ");
  if (!text) return error.message === "" ? "no message" : JSON.stringify(error);
  return error.code ? `${text} (${textOf(error.code)})` : text;
}

function waitInHeaders(headers: Headers | undefined): number | undefined {
  // `Number("")` is 0, so a blank header is replaced with text that parses as NaN.
  const after = headers?.get("retry-after") || "none";
  const waitsMs = [
    Number(headers?.get("retry-after-ms") || "none"),
    Number(after) * 1000,
    Date.parse(after) - Date.now(),
  ];
  const waitMs = waitsMs.find(Number.isFinite);
  return waitMs === undefined ? undefined : Math.max(0, Math.ceil(waitMs));
}

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
/** Matches `"retryDelay": "17s"`, `try again in 1m2.5s` and `retry after 6 seconds`. */
const WAIT = /(?:retryDelay[\\": ]+|(?:try again|retry) (?:in|after) )((?:\d+(?:\.\d+)? ?(?:ms|[smh]))+)/i;

function waitInText(errorText: string): number | undefined {
  const wait = WAIT.exec(errorText)?.[1];
  if (!wait) return undefined;
  let waitMs = 0;
  for (const [, amount, unit = ""] of wait.toLowerCase().matchAll(/([\d.]+) ?(ms|[smh])/g)) {
    waitMs += Number(amount) * (UNIT_MS[unit] ?? 0);
  }
  return Math.ceil(waitMs);
}
