import type * as z from "zod";
import type { MaybePromise } from "./async.ts";

const STATUS_OF_CODE = {
  invalid_request: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  method_not_allowed: 405,
  conflict: 409,
  gone: 410,
  too_large: 413,
  unsupported_media_type: 415,
  refused: 422,
  rate_limited: 429,
  queue_full: 429,
  too_many_followers: 429,
  internal: 500,
  misconfigured: 500,
  restart_limit: 500,
  timeout: 500,
  not_configured: 503,
  unavailable: 503,
} as const;

/** Why a request was refused. Each code has one HTTP status. */
export type ErrorCode = keyof typeof STATUS_OF_CODE;

export function isErrorCode(code: string): code is ErrorCode {
  return Object.hasOwn(STATUS_OF_CODE, code);
}

/**
 * An error whose message is safe to show to the caller and says what to change. Over HTTP its body is
 * `{ error: { code, message } }`.
 *
 * @example
 * throw new TurnlogError("forbidden", "Your trial has ended.");
 */
export class TurnlogError extends Error {
  override readonly name = "TurnlogError";
  readonly code: ErrorCode;
  /** The HTTP status that goes with `code`. */
  readonly status: (typeof STATUS_OF_CODE)[ErrorCode];

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
    this.status = STATUS_OF_CODE[code];
  }
}

/**
 * Runs `work`, and returns a `TurnlogError` instead of throwing it. Callers use this to tell a refusal from any other
 * exception of the user's code, which is rethrown and fails the turn.
 */
export async function refusalOr<T>(work: () => MaybePromise<T>): Promise<T | TurnlogError> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof TurnlogError) return error;
    throw error;
  }
}

/**
 * Makes a `catch` handler that turns a `TurnlogError` with this code into `undefined`, and rethrows any other error.
 */
export function ignoring(code: ErrorCode): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof TurnlogError && error.code === code)) throw error;
  };
}

const MAX_CAUSE_CHARS = 4_000;

/** The text of an unexpected exception. It may contain secrets, so put it only in private fields and log lines. */
export function describeCause(error: unknown): string {
  try {
    return String(error instanceof Error ? (error.stack ?? error.message) : error).slice(0, MAX_CAUSE_CHARS);
  } catch {
    return "A value with no text was thrown.";
  }
}

/** Writes one structured log line. The line is JSON, so text in a field cannot forge another line. */
export function report(event: string, fields: Record<string, unknown>): void {
  console.error(JSON.stringify({ event: `turnlog.${event}`, ...fields }));
}

export const MAX_PROBLEMS = 5;

/** Describes a validation error in one line, which names the invalid fields (up to `MAX_PROBLEMS`). */
export function describeIssues(error: z.ZodError): string {
  const issues = error.issues.slice(0, MAX_PROBLEMS);
  return issues.map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message)).join("; ");
}
