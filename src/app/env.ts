import type { ConversationBinding, IndexBinding } from "turnlog/worker";
import type { ModelEnv } from "./model.ts";
import type { Timer } from "./timer.ts";

/** The bindings of wrangler.toml, and the settings and secrets of a deployment. */
export interface Env extends ModelEnv {
  CONVERSATION: ConversationBinding;
  INDEX: IndexBinding;
  TIMER: DurableObjectNamespace<Timer>;
  LIMITER: RateLimit;
  /** Without this bucket, files are kept in each conversation's SQLite database. */
  FILES?: R2Bucket;
  /** Without this binding, the model gets each image as it was sent, and cannot read HEIC. */
  IMAGES?: ImagesBinding;
  API_TOKEN?: string;
  /** A comma-separated list of the origins whose pages may call the API. */
  ALLOWED_ORIGINS?: string;
}
