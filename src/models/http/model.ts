import { TurnlogError } from "../../common/error.ts";
import { countOf, itemsOf } from "../fields.ts";
import { hasStoredFile } from "../files.ts";
import {
  type BilledOutput,
  type Model,
  ModelError,
  type ModelRequest,
  type ModelSettings,
  type ReplyEnd,
} from "../model.ts";
import { type AddedFields, omits, providerModel } from "../provider.ts";
import { ReplyStream } from "../reply-stream.ts";
import type { TimedSink } from "../timeouts.ts";
import { setsField } from "./body.ts";
import type { ChunkReader } from "./chunks.ts";
import { cacheAt, type Endpoint, type ProviderOptions, resolveEndpoint } from "./connection.ts";
import { Exchange } from "./exchange.ts";
import { Upload } from "./upload.ts";

/** The server that a request's body is written for. */
export interface Target {
  url: string;
  /** The origin whose reasoning state may be sent back. It is `undefined` if no state may be sent. */
  origin: string | undefined;
  cache: ProviderOptions["cache"];
}

/** The parts that differ between HTTP APIs. The request's settings already include the model's own. */
interface Api<Options> {
  path: string;
  takesResultFiles: boolean;
  /** The request's body, with placeholders for stored files. */
  body(request: ModelRequest, options: Options, target: Target): string;
  /** The optional fields that `body` adds by itself, apart from those that both APIs share. */
  addedFields(request: ModelRequest, options: Options, target: Target): AddedFields;
  reader(reply: ReplyStream, request: ModelRequest): ChunkReader;
}

/** Builds a model that sends its requests to `api`. */
export function httpModel<Options extends ProviderOptions>(options: Options, api: Api<Options>): Model {
  if (options.client && (options.baseURL?.trim() || options.apiKey?.trim() || options.fetch)) {
    throw new TurnlogError("misconfigured", "With `client`, `baseURL`, `apiKey` and `fetch` must be set on the client");
  }
  const keepsState = options.providerState !== false;

  function targetOf({ cacheKey }: ModelRequest, { url, origin }: Endpoint): Target {
    // A request outside a conversation has no cache key. Caching it would cost money, and nothing would read the entry.
    const cache = Boolean(cacheKey) && (options.cache ?? cacheAt(url, options.model.trim()));
    return { url, origin: keepsState ? origin : undefined, cache };
  }

  function addedFields(request: ModelRequest): AddedFields {
    let endpoint: Endpoint;
    try {
      endpoint = resolveEndpoint(options, api.path, request.settings.headers);
    } catch (error) {
      // With an invalid URL or key no request is sent, and `generate` reports the error.
      if (error instanceof ModelError) return {};
      throw error;
    }
    const target = targetOf(request, endpoint);
    const defaultCache = options.cache === undefined && target.cache;
    return {
      ...api.addedFields(request, options, target),
      prompt_cache_key: defaultCache === "key" && !setsField(request, "prompt_cache_key"),
      "x-session-affinity": defaultCache === "affinity" && !("x-session-affinity" in endpoint.headers),
    };
  }

  async function generate(request: ModelRequest, sink: TimedSink): Promise<ReplyEnd> {
    const endpoint = resolveEndpoint(options, api.path, request.settings.headers);
    const target = targetOf(request, endpoint);
    const { origin, cache } = target;
    if (cache === "affinity" && request.cacheKey && !omits(request, "x-session-affinity"))
      endpoint.headers["x-session-affinity"] ??= request.cacheKey;

    const reply = new ReplyStream(options.model.trim(), sink);
    const exchange = new Exchange(options, endpoint, sink, reply, api.reader(reply, request));
    const upload = request.messages.some(hasStoredFile) ? new Upload(request) : undefined;
    const write = (): string => api.body(withImposedLimit(request), options, target);
    const tools = [...request.tools, ...itemsOf(request.settings.body?.tools).map(() => ({}))];
    const { data, quoted, ...rest } = await exchange.run(write, upload, tools);
    const end = { ...rest, ...reply.cited };
    if (!origin || !(data || end.parts?.some((part) => part.data))) return end;
    return { ...end, providerState: { origin, ...(data ? { data } : {}), ...(quoted ? { quoted } : {}) } };
  }

  return {
    ...providerModel(options.model, options, { generate, outputOf, addedFields }),
    provider: "openai",
    isOrigin: (origin) => keepsState && origin === resolveEndpoint(options, api.path, options.settings?.headers).origin,
    opensFiles: true,
    takesResultFiles: api.takesResultFiles,
  };
}

const LIMIT_FIELDS = ["max_completion_tokens", "max_output_tokens", "max_tokens"];

/** The output limit field that `settings.body` sets, if any. It takes precedence over `maxOutputTokens`. */
function limitFieldOf({ body }: ModelSettings): string | undefined {
  return body && LIMIT_FIELDS.find((field) => countOf(body[field]) > 0);
}

function outputOf(settings: ModelSettings): BilledOutput {
  const field = limitFieldOf(settings);
  return { maxOutputTokens: field ? countOf(settings.body?.[field]) : settings.maxOutputTokens };
}

function withImposedLimit(request: ModelRequest): ModelRequest {
  const field = request.isLimitImposed && limitFieldOf(request.settings);
  if (!field) return request;
  const { maxOutputTokens, body, ...settings } = request.settings;
  return { ...request, settings: { ...settings, body: { ...body, [field]: maxOutputTokens } } };
}
