import type { ConversationBinding, IndexBinding } from "turnlog/worker";

/** The bindings of wrangler.toml, and the settings and secrets of a deployment. */
export interface Env {
  CONVERSATION: ConversationBinding;
  INDEX: IndexBinding;
  LIMITER: RateLimit;
  API_TOKEN?: string;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL?: string;
  OPENAI_CONTEXT_WINDOW?: string | number;
  /** Separated by commas. */
  ALLOWED_ORIGINS?: string;
  /** Set by `npm start` alone. */
  LOCAL_DEV?: string;
}
