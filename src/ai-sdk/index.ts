// The AI SDK's providers and tools. `@ai-sdk/provider` and `@ai-sdk/provider-utils` are optional peers that only this needs.

export { aiSdkModel } from "./model.ts";
export type { AiSdkModelOptions } from "./options.ts";
export { type AiSdkToolOptions, aiSdkTools } from "./tools.ts";
