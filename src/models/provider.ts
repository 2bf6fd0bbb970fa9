// Code that all the built-in models share, both those that use HTTP directly and those that use the AI SDK.

import { TurnlogError } from "../common/error.ts";
import { withDefaults } from "../common/limits.ts";
import { attachmentsOf } from "../kernel/events/values.ts";
import { isImage } from "./attachments.ts";
import {
  type BilledOutput,
  type Model,
  type ModelRequest,
  type ModelSettings,
  type ReplyEnd,
  type Traits,
  traitsOf,
} from "./model.ts";
import { type TimedSink, withTimeouts } from "./timeouts.ts";

/** The options that every built-in model accepts. */
export interface CommonOptions extends Traits, Pick<Model, "contextWindow"> {
  /** `false` keeps the agent's `output` schema out of the request, for a provider that refuses it. */
  responseFormat?: boolean;
  /** `false` sends a line of text in place of each image and binary file, for a model that reads only text. */
  attachments?: boolean;
  /** The resolution at which the model reads images. Default: `high`, if the server is known to accept the field. */
  imageDetail?: "low" | "high" | "auto" | "original";
}

/**
 * The functions that each kind of built-in model implements. The settings that they receive include the model's own.
 */
interface Implementation {
  /** The sink enforces the model's timeouts, and `request.withoutFields` holds only names from `addedFields`. */
  generate(request: ModelRequest, sink: TimedSink): Promise<ReplyEnd>;
  outputOf(settings: ModelSettings): BilledOutput;
  /** For each optional field, whether turnlog adds it to this request by itself. `withoutFields` is ignored. */
  addedFields(request: ModelRequest): AddedFields;
}

/** The optional fields that a built-in model may add by itself, named as the providers name them. */
export type AddedField =
  | "block_binding"
  | "cache_control"
  | "cachePoint"
  | "detail"
  | "include"
  | "prompt_cache_key"
  | "stream_options"
  | "thinking"
  | "x-session-affinity";

export type AddedFields = Partial<Record<AddedField, boolean>>;

/** Whether the request must leave out a field that turnlog would otherwise add. */
export function omits(request: ModelRequest, field: AddedField): boolean {
  return request.withoutFields?.includes(field) ?? false;
}

/** Whether the request has an image that would get turnlog's default `detail`, if the server accepts that field. */
export function hasDefaultImageDetail({ messages }: ModelRequest, options: CommonOptions): boolean {
  if (options.imageDetail !== undefined || options.attachments === false) return false;
  return messages.some((message) => attachmentsOf(message).some(isImage));
}

/**
 * Builds a built-in model. It validates the options and leaves all other work until the first request, because a
 * Durable Object builds its model on every wake.
 */
export function providerModel(name: string, options: CommonOptions, implementation: Implementation): Model {
  checkOptions(name, options);
  const withOwnSettings = (request: ModelRequest): ModelRequest => ({
    ...request,
    settings: mergeSettings(options.settings, request.settings),
  });
  const addedTo = (request: ModelRequest): string[] =>
    Object.entries(implementation.addedFields(request)).flatMap(([field, isAdded]) => (isAdded ? field : []));
  return {
    name: name.trim(),
    contextWindow: options.contextWindow,
    ...traitsOf(options),
    outputOf: (settings) => implementation.outputOf(mergeSettings(options.settings, settings)),
    addedFields: (request) =>
      addedTo(withOwnSettings(request)).filter((field) => !request.withoutFields?.includes(field)),
    generate(given, sink) {
      const request = withOwnSettings(given);
      // The user may have set one of these fields since it was listed, and a field that the user sets is always sent.
      request.withoutFields &&= addedTo(request).filter((field) => given.withoutFields?.includes(field));
      return withTimeouts(options, sink, (timed) => implementation.generate(request, timed));
    },
  };
}

/**
 * Throws for a mistake in the code. The URL and the key come from the deployment, so they are checked on each request.
 */
function checkOptions(name: string, options: CommonOptions): void {
  if (typeof name !== "string" || !name.trim()) {
    throw new TurnlogError("misconfigured", "`model` must be the name of a model");
  }
  const { input, output, cachedInput = 0, cacheWrite = 0 } = options.prices ?? { input: 0, output: 0 };
  if (![input, output, cachedInput, cacheWrite].every((price) => Number.isFinite(price) && price >= 0)) {
    throw new TurnlogError("misconfigured", "`prices` must be dollars for a million tokens, with `input` and `output`");
  }
  for (const option of ["contextWindow", "firstTokenTimeoutMs", "nextTokenTimeoutMs"] as const) {
    const value = options[option];
    if (value === undefined && option !== "contextWindow") continue;
    if (typeof value !== "number" || !(value > 0))
      throw new TurnlogError("misconfigured", `\`${option}\` must be a number above 0`);
  }
}

/** Overrides `base` with `overrides`. Headers and body fields are merged by name. */
function mergeSettings(base: ModelSettings | undefined, overrides: ModelSettings): ModelSettings {
  if (!base) return overrides;
  return {
    ...withDefaults(base, overrides),
    headers: { ...base.headers, ...overrides.headers },
    body: { ...base.body, ...overrides.body },
  };
}
