// A request's body as text. Most of it is the same as in the request before, so messages and tools are serialized once.

import type { ModelMessage, ToolSpec } from "../../kernel/events/values.ts";
import { memoize } from "../memoize.ts";
import type { ModelRequest } from "../model.ts";
import { toWireJson, toWireSchema } from "../wire.ts";

/** A larger message is serialized again for each request: its copy would double what a conversation holds in memory. */
const MAX_CACHED_CHARS = 256 * 1024;

/** Typed by the `openai` package, except that other providers have efforts of their own. */
export type BodyFields<Params> = {
  [Name in keyof Params]?: Name extends "reasoning" | "reasoning_effort" ? unknown : Params[Name];
};

/** Whether the user's `settings.body` sets a field, or removes it with `undefined`. */
export function setsField({ settings }: ModelRequest, field: string): boolean {
  return settings.body !== undefined && field in settings.body;
}

/** How one API spells a history and a tool. `Style` is all that a message's JSON depends on, besides the message. */
interface Spelling<Style> {
  historyField: string;
  toItems(message: ModelMessage, style: Style, isMarked: boolean): object[];
  toTool(tool: ToolSpec): object;
}

export class BodyWriter<Style extends object> {
  readonly #spelling: Spelling<Style>;
  readonly #messages = new WeakMap<ModelMessage, { styleKey: string; json: string }>();
  readonly #toolJson = memoize(({ name, description, parameters }: ToolSpec) =>
    toWireJson(this.#spelling.toTool({ name, description, parameters: toWireSchema(parameters) })),
  );

  constructor(spelling: Spelling<Style>) {
    this.#spelling = spelling;
  }

  /**
   * The user's `settings.body` wins over `fields`, adds to the tools, and cannot replace the history.
   * `marks` are the indexes of the messages that get a cache mark.
   */
  write(request: ModelRequest, fields: object, style: Style, marks: readonly number[] = []): string {
    const { historyField } = this.#spelling;
    const { body: extra = {} } = request.settings;
    const styleKey = JSON.stringify(style);
    const history = request.messages.map((message, at) => this.#json(message, style, styleKey, marks.includes(at)));
    const extraTools = Array.isArray(extra.tools) ? extra.tools.map(toWireJson) : [];
    const tools = [...request.tools.map(this.#toolJson), ...extraTools];

    const members = toWireJson({ ...fields, ...extra, [historyField]: undefined, tools: undefined }).slice(1, -1);
    const head = members && `${members},`;
    const tail = tools.length > 0 ? `,"tools":[${tools.join(",")}]` : "";
    return `{${head}"${historyField}":[${history.filter(Boolean).join(",")}]${tail}}`;
  }

  #json(message: ModelMessage, style: Style, plainKey: string, isMarked: boolean): string {
    const styleKey = isMarked ? `${plainKey} marked` : plainKey;
    const cached = this.#messages.get(message);
    if (cached?.styleKey === styleKey) return cached.json;
    const json = this.#spelling.toItems(message, style, isMarked).map(toWireJson).join(",");
    if (json.length <= MAX_CACHED_CHARS) this.#messages.set(message, { styleKey, json });
    return json;
  }
}
