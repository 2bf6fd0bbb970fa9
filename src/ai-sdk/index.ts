// Adapters for the AI SDK's providers and tools. Only this entry point needs the optional peer dependencies
// `@ai-sdk/provider` and `@ai-sdk/provider-utils`.

export { aiSdkModel } from "./model.ts";
export type { AiSdkModelOptions } from "./options.ts";
export { type AiSdkToolOptions, aiSdkTools } from "./tools.ts";
