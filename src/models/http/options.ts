import { TurnlogError } from "../../common/error.ts";
import { withDefaults } from "../../common/limits.ts";
import type { ModelSettings, RetryPolicy } from "../model.ts";

/** The part of `fetch` that a model uses. */
export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** What `chatCompletionsModel` and `responsesModel` both take. */
export interface ProviderOptions {
  /** The provider's name for the model. */
  model: string;
  /** Tokens of input and output together. */
  contextWindow: number;
  /** Such as `https://openrouter.ai/api/v1`. Unset or blank means OpenAI. */
  baseURL?: string | undefined;
  /** Sent as a bearer token. Unset or blank means none: the environment is never read. */
  apiKey?: string | undefined;
  /** Sent with every request. Their values are kept out of errors, like the key. */
  headers?: Record<string, string | undefined>;
  settings?: ModelSettings;
  /** Makes the request in place of the global `fetch`. */
  fetch?: Fetch;
  retry?: Partial<RetryPolicy>;
  /** The longest wait for a reply's first piece. Default: 300,000. */
  firstTokenTimeoutMs?: number;
  /** The longest wait for each later piece. Default: 120,000. */
  nextTokenTimeoutMs?: number;
  /** `false` neither stores reasoning state nor sends any back. */
  providerState?: boolean;
  /** `false` keeps the agent's `output` schema out of the request, for a provider that refuses it. */
  responseFormat?: boolean;
  /** `false` sends a line of text in place of each image and binary file, for a model that reads only text. */
  attachments?: boolean;
}

/** Throws for a mistake in the code. The address and the key come from a deployment, so a request reports those. */
export function checkOptions(options: ProviderOptions): void {
  if (typeof options.model !== "string" || !options.model.trim()) {
    throw new TurnlogError("misconfigured", "`model` must be the name of a model");
  }
  for (const name of ["contextWindow", "firstTokenTimeoutMs", "nextTokenTimeoutMs"] as const) {
    const value = options[name];
    if (value === undefined && name !== "contextWindow") continue;
    if (typeof value !== "number" || !(value > 0))
      throw new TurnlogError("misconfigured", `\`${name}\` must be a number above 0`);
  }
}

/** `over` laid on `base`. Headers and body fields are merged by name. */
export function mergeSettings(base: ModelSettings | undefined, over: ModelSettings): ModelSettings {
  if (!base) return over;
  return {
    ...withDefaults(base, over),
    headers: { ...base.headers, ...over.headers },
    body: { ...base.body, ...over.body },
  };
}
