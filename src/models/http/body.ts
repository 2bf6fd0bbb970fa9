// Serializes a request's body. Most of it repeats the previous request, so the JSON of messages and tools is cached.

import type { ModelMessage, ToolSpec } from "../../kernel/events/values.ts";
import { memoize } from "../memoize.ts";
import type { ModelRequest } from "../model.ts";
import { toWireJson, toWireSchema } from "../wire.ts";

/** A larger message is serialized again for each request, because caching it would double the memory that it takes. */
const MAX_CACHED_CHARS = 256 * 1024;

/** The fields as the `openai` package types them, except for reasoning, where other providers have their own values. */
export type BodyFields<Params> = {
  [Name in keyof Params]?: Name extends "reasoning" | "reasoning_effort" ? unknown : Params[Name];
};

/** Whether the user's `settings.body` sets a field, or removes it with `undefined`. */
export function setsField({ settings }: ModelRequest, field: string): boolean {
  return settings.body !== undefined && field in settings.body;
}

/** How one API formats messages and tools. `Options` must hold everything else that a message's JSON depends on. */
interface ApiFormat<Options> {
  historyField: string;
  toItems(message: ModelMessage, options: Options, isMarked: boolean): object[];
  toTool(tool: ToolSpec): object;
}

export class BodyWriter<Options extends object> {
  readonly #format: ApiFormat<Options>;
  readonly #messages = new WeakMap<ModelMessage, { optionsKey: string; json: string }>();
  readonly #toolJson = memoize(({ name, description, parameters }: ToolSpec) =>
    toWireJson(this.#format.toTool({ name, description, parameters: toWireSchema(parameters) })),
  );

  constructor(format: ApiFormat<Options>) {
    this.#format = format;
  }

  /**
   * Serializes the body. The user's `settings.body` overrides `fields` and can add tools, but cannot replace the
   * history. `marks` are the indexes of the messages that get a cache mark.
   */
  write(request: ModelRequest, fields: object, options: Options, marks: readonly number[] = []): string {
    const { historyField } = this.#format;
    const { body: extra = {} } = request.settings;
    const optionsKey = JSON.stringify(options);
    const history = request.messages.map((message, at) => this.#json(message, options, optionsKey, marks.includes(at)));
    const extraTools = Array.isArray(extra.tools) ? extra.tools.map(toWireJson) : [];
    const tools = [...request.tools.map(this.#toolJson), ...extraTools];

    const members = toWireJson({ ...fields, ...extra, [historyField]: undefined, tools: undefined }).slice(1, -1);
    const head = members && `${members},`;
    const tail = tools.length > 0 ? `,"tools":[${tools.join(",")}]` : "";
    return `{${head}"${historyField}":[${history.filter(Boolean).join(",")}]${tail}}`;
  }

  #json(message: ModelMessage, options: Options, plainKey: string, isMarked: boolean): string {
    const optionsKey = isMarked ? `${plainKey} marked` : plainKey;
    const cached = this.#messages.get(message);
    if (cached?.optionsKey === optionsKey) return cached.json;
    const json = this.#format.toItems(message, options, isMarked).map(toWireJson).join(",");
    if (json.length <= MAX_CACHED_CHARS) this.#messages.set(message, { optionsKey, json });
    return json;
  }
}
