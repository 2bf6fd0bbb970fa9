// Reads the messages of a running script, holds them to its limits, and keeps what they ask for until it is served.

import type { JSValueHandle } from "quickjs-wasi";
import { type Json, parseBounded, weightOf } from "../../common/json.ts";
import { lineIn } from "./engine.ts";
import { type LimitName, limitFailure, ScriptFailed, type ScriptFailure, type ScriptLimits } from "./limits.ts";
import { type Message, messageSchema } from "./messages.ts";
import type { ToolCalls } from "./tool-calls.ts";

/** A message holds names and error texts. Data comes beside it. */
const MAX_MESSAGE_CHARS = 40_000;
/** One call's arguments are parsed before they can be weighed, and parsed JSON can take 20 times its length. */
const MAX_PARAMS_CHARS = 1_000_000;

/** A message that is answered in the order of asking: a read, a write, or a call of a tool that does not exist. */
export type Request = Extract<Message, { id: number }> & { data?: string | Uint8Array };

type CountedLimit = Exclude<LimitName, "stack">;

const HINTS: [RegExp, string][] = [
  [
    /^ReferenceError: (could not load module|(fetch|require|module|process|setTimeout|setInterval|structuredClone|Intl|URL|Buffer|TextEncoder|TextDecoder|crypto) is not defined)/,
    "A script has plain JavaScript, tools, results, files and console, and no network, modules, timers or other APIs.",
  ],
  [
    /^ReferenceError: (tools|results|files) is not initialized/,
    "A variable of the script hides the global of that name. Give the variable another name.",
  ],
];

export class Inbox {
  readonly logs: string[] = [];
  readonly requests: Request[] = [];
  /** Set once the script has returned. */
  returned: { value: Json | undefined } | undefined;
  readonly #limits: ScriptLimits;
  readonly #hasTool: (name: string) => boolean;
  readonly #calls: ToolCalls;
  readonly #used = new Map<CountedLimit, number>();

  constructor(limits: ScriptLimits, hasTool: (name: string) => boolean, calls: ToolCalls) {
    this.#limits = limits;
    this.#hasTool = hasTool;
    this.#calls = calls;
  }

  /** Takes one message and gives its size. Throws `ScriptFailed` if the script has thrown or has passed a limit. */
  receive(header: JSValueHandle | undefined, data: JSValueHandle | undefined): number {
    const json = this.#text(header, MAX_MESSAGE_CHARS, "argumentBytes");
    const message = messageSchema.parse(JSON.parse(json));
    const size = json.length + (data?.isString ? data.length : 0);
    if (message.type === "throw") throw new ScriptFailed(this.#failureOf(message));
    if ("id" in message) this.#request(message, data, json.length);
    else if (message.type === "log") this.#log(data);
    else {
      const text = data?.isString ? this.#text(data, this.#limits.outputChars, "outputChars") : undefined;
      this.returned = { value: text === undefined ? undefined : parseBounded(text) };
    }
    return size;
  }

  #log(data: JSValueHandle | undefined): void {
    // The extra character stands for the line's end, so that empty lines count too.
    this.#count("logChars", (data?.isString ? data.length : 0) + 1);
    this.logs.push(this.#text(data, this.#limits.logChars, "logChars"));
  }

  #request(request: Request, data: JSValueHandle | undefined, headerChars: number): void {
    if ("reader" in request) return void this.requests.push(request);
    this.#count(request.type === "call" ? "toolCalls" : "fileCalls", 1);
    this.#count("argumentBytes", headerChars);
    if (request.type === "call" && this.#hasTool(request.name)) {
      const params = parseBounded(this.#text(data, MAX_PARAMS_CHARS, "argumentBytes"));
      this.#count("argumentBytes", weightOf(params));
      this.#calls.add(request.id, request.name, params);
    } else this.requests.push(request.type === "write" ? { ...request, data: this.#fileData(data) } : request);
  }

  #fileData(data: JSValueHandle | undefined): string | Uint8Array {
    if (!data) throw new TypeError("The message has no data.");
    if (!data.isString) {
      const bytes = data.toUint8Array();
      this.#count("writtenBytes", bytes.length);
      return bytes;
    }
    const text = this.#text(data, this.#limits.writtenBytes, "writtenBytes");
    this.#count("writtenBytes", new TextEncoder().encode(text).length);
    return text;
  }

  /** Checks a string's length before it is copied out of the engine. */
  #text(handle: JSValueHandle | undefined, maxChars: number, limit: CountedLimit): string {
    if (!handle?.isString) throw new TypeError("The message is not a string.");
    if (handle.length > maxChars) throw new ScriptFailed(limitFailure(limit, this.#limits));
    return handle.toString();
  }

  #count(limit: CountedLimit, amount: number): void {
    const used = (this.#used.get(limit) ?? 0) + amount;
    if (used > this.#limits[limit]) throw new ScriptFailed(limitFailure(limit, this.#limits));
    this.#used.set(limit, used);
  }

  #failureOf({ text, stack, code }: Extract<Message, { type: "throw" }>): ScriptFailure {
    const line = lineIn(stack);
    if (text.startsWith("RangeError: Maximum call stack")) return { ...limitFailure("stack", this.#limits), line };
    const hint = HINTS.find(([pattern]) => pattern.test(text))?.[1];
    return { kind: "thrown", message: hint ? `${text}. ${hint}` : text, line, code };
  }
}
