import type { LanguageModelV4ProviderTool, SharedV4ProviderOptions } from "@ai-sdk/provider";
import type { ProviderOptions } from "../models/http/connection.ts";
import type { Model, Timeouts } from "../models/model.ts";

/** Options of `aiSdkModel`. The address, the key and `fetch` are given to the provider's own package. */
export interface AiSdkModelOptions
  extends Timeouts,
    Pick<Model, "contextWindow" | "settings" | "retry" | "prices" | "thinkTag">,
    Pick<ProviderOptions, "responseFormat" | "attachments" | "imageDetail"> {
  /** As in the AI SDK. Each field wins over our default for it. */
  providerOptions?: SharedV4ProviderOptions;
  /** Tools that the provider runs itself, by name, such as `{ search: anthropic.tools.webSearch_20250305() }`. */
  providerTools?: Record<string, Pick<LanguageModelV4ProviderTool, "id" | "args">>;
  /** `false` sends no cache marks and no cache key. */
  cache?: false;
  /** Values to keep out of errors, besides those that look like keys. A provider's package does not reveal its key. */
  secrets?: readonly string[];
}
