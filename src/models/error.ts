/** Why a model request failed. */
export type ModelErrorCode =
  | "provider_auth"
  | "provider_quota"
  | "provider_rate_limit"
  | "provider_rejected"
  | "provider_unavailable"
  | "provider_timeout"
  | "context_overflow";

/** Details of a `ModelError`. */
export interface ModelErrorOptions {
  retryable?: boolean;
  /** How long the provider asked us to wait. */
  retryAfterMs?: number;
  /** The provider's own words, with keys removed. Only an admin sees them. */
  detail?: string;
  /** The request was turned away before any work, so it used no tokens. */
  refused?: boolean;
}

/** A failed model request. Clients see `code` and `message`, so the message holds nothing that a provider said. */
export class ModelError extends Error {
  override readonly name = "ModelError";
  readonly code: ModelErrorCode;
  readonly retryable: boolean;
  readonly retryAfterMs: number | undefined;
  readonly detail: string | undefined;
  readonly refused: boolean;

  constructor(code: ModelErrorCode, message: string, options: ModelErrorOptions = {}) {
    super(message);
    this.code = code;
    this.retryable = options.retryable ?? false;
    this.retryAfterMs = options.retryAfterMs;
    this.detail = options.detail;
    this.refused = options.refused ?? false;
  }
}
