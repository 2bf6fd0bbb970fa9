import type { Model, ModelRequest } from "../model.ts";
import { resolveEndpoint } from "./endpoint.ts";
import { Exchange } from "./exchange.ts";
import { checkOptions, mergeSettings, type ProviderOptions } from "./options.ts";
import { type ChunkReader, Reply } from "./reply.ts";

/** What tells one HTTP API from another. The request's settings already include the model's own. */
export interface Api<Options> {
  path: string;
  /** The request's body. `origin` is whose reasoning state may go into it, and is absent when none may. */
  body(request: ModelRequest, options: Options, origin: string | undefined): string;
  reader(reply: Reply, request: ModelRequest): ChunkReader;
}

/** A model that speaks `api`. It does no work until the first request, since an object builds it on every wake. */
export function providerModel<Options extends ProviderOptions>(api: Api<Options>, options: Options): Model {
  checkOptions(options);
  const name = options.model.trim();
  return {
    name,
    provider: "openai",
    contextWindow: options.contextWindow,
    settings: options.settings,
    retry: options.retry,
    async generate(given, sink) {
      const request = { ...given, settings: mergeSettings(options.settings, given.settings) };
      const endpoint = resolveEndpoint(options, api.path, request.settings.headers);
      const origin = options.providerState === false ? undefined : endpoint.origin;
      const reply = new Reply(name, sink);
      const exchange = new Exchange(options, endpoint, sink, reply, api.reader(reply, request));

      const { finishReason, data, quoted } = await exchange.run(() => api.body(request, options, origin));
      if (!origin || !data) return { finishReason };
      return { finishReason, providerState: { origin, data, ...(quoted ? { quoted } : {}) } };
    },
  };
}
