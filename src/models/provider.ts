// What the built-in models share, whether they speak HTTP themselves or go through the AI SDK.

import { TurnlogError } from "../common/error.ts";
import { withDefaults } from "../common/limits.ts";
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

/** What every built-in model takes. */
export interface CommonOptions extends Traits, Pick<Model, "contextWindow"> {
  /** `false` keeps the agent's `output` schema out of the request, for a provider that refuses it. */
  responseFormat?: boolean;
  /** `false` sends a line of text in place of each image and binary file, for a model that reads only text. */
  attachments?: boolean;
  /** How closely images are read. Default: `high`, where the server is known to take the field. */
  imageDetail?: "low" | "high" | "auto" | "original";
}

/**
 * A model that checks its options now, and does no other work until a request, since an object builds it on every wake.
 * Both functions get settings that include the model's own, and `generate` a sink that is under its time-outs.
 */
export function providerModel(
  name: string,
  options: CommonOptions,
  generate: (request: ModelRequest, sink: TimedSink) => Promise<ReplyEnd>,
  outputOf: (settings: ModelSettings) => BilledOutput,
): Model {
  checkOptions(name, options);
  return {
    name: name.trim(),
    contextWindow: options.contextWindow,
    ...traitsOf(options),
    outputOf: (settings) => outputOf(mergeSettings(options.settings, settings)),
    generate(given, sink) {
      const request = { ...given, settings: mergeSettings(options.settings, given.settings) };
      return withTimeouts(options, sink, (timed) => generate(request, timed));
    },
  };
}

/** Throws for a mistake in the code. The address and the key come from a deployment, so a request reports those. */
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

/** `over` laid on `base`. Headers and body fields are merged by name. */
function mergeSettings(base: ModelSettings | undefined, over: ModelSettings): ModelSettings {
  if (!base) return over;
  return {
    ...withDefaults(base, over),
    headers: { ...base.headers, ...over.headers },
    body: { ...base.body, ...over.body },
  };
}
