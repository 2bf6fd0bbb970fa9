import type { ConversationBinding, IndexBinding } from "turnlog/worker";
import type { Timer } from "./timer.ts";

/** The start of the names of a provider's settings. */
export type ProviderName = "OPENAI" | "ANTHROPIC" | "GOOGLE_GENERATIVE_AI";

type ProviderSettings = { [Name in `${ProviderName}_${"API_KEY" | "BASE_URL" | "MODEL"}`]?: string } & {
  [Name in `${ProviderName}_CONTEXT_WINDOW`]?: string | number;
};

/** The bindings of wrangler.toml, and the settings and secrets of a deployment. */
export interface Env extends ProviderSettings {
  CONVERSATION: ConversationBinding;
  INDEX: IndexBinding;
  TIMER: DurableObjectNamespace<Timer>;
  LIMITER: RateLimit;
  /** Without it, files are kept in each conversation's SQLite. */
  FILES?: R2Bucket;
  API_TOKEN?: string;
  MAX_OUTPUT_TOKENS?: string | number;
  /** Separated by commas. */
  ALLOWED_ORIGINS?: string;
  /** Set by `npm start` alone. */
  LOCAL_DEV?: string;
}
