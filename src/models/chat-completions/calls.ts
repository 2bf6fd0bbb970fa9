import { isRecord, type Json, parseJson } from "../../common/json.ts";
import { MAX_CALLS } from "../../common/limits.ts";
import { argumentsOf, type Fields, fieldsOf, textOf } from "../fields.ts";
import type { ModelRequest } from "../model.ts";
import { type ReplyStream, runaway } from "../reply-stream.ts";

/** A tool call, or a fragment of one, as the provider sent it. */
interface Fragment {
  id: string;
  index: number | undefined;
  name: string;
  arguments: string;
}

interface StreamedCall extends Fragment {
  /** The call's index in our deltas. It is assigned when the first delta is emitted. */
  position?: number;
  extra?: Json;
}

/**
 * Groups streamed fragments into calls. Providers omit, repeat and reuse both ids and indexes, so neither is a reliable
 * key.
 */
export class CallReader {
  readonly #reply: ReplyStream;
  readonly #calls: StreamedCall[] = [];

  constructor(reply: ReplyStream) {
    this.#reply = reply;
  }

  read(raw: Fields): void {
    const described = raw.function ? fieldsOf(raw.function) : raw;
    const fragment: Fragment = {
      id: textOf(raw.id),
      index: typeof raw.index === "number" ? raw.index : undefined,
      name: textOf(described.name),
      arguments: argumentsOf(described.arguments),
    };
    if (!fragment.id && !fragment.name && !fragment.arguments && !raw.extra_content) return;

    const call = this.#callFor(fragment);
    call.id ||= fragment.id;
    call.index ??= fragment.index;
    if (raw.extra_content) {
      call.extra = raw.extra_content;
      this.#reply.grow(JSON.stringify(call.extra).length);
    }
    // A provider may repeat the name, resend it with more characters, or send only the new characters.
    const name = fragment.name.startsWith(call.name) ? fragment.name : call.name + fragment.name;
    const isRepeat = fragment.name && fragment.arguments === call.arguments && isCompleteJson(call.arguments);
    const content = isRepeat ? "" : fragment.arguments;
    if (name === call.name && !content) return;

    this.#reply.grow(name.length - call.name.length);
    call.name = name;
    call.arguments += content;
    call.position ??= this.#reply.nextCall();
    this.#reply.add({ kind: "toolCall", index: call.position, name, content });
  }

  /** Each call's `extra_content`, by `position`, or `undefined` if no call has any. */
  extras(): Json[] | undefined {
    if (!this.#calls.some((call) => call.extra)) return undefined;
    const extras: Json[] = new Array(this.#reply.callCount).fill(null);
    for (const { position, extra } of this.#calls) if (position !== undefined && extra) extras[position] = extra;
    return extras;
  }

  #callFor(fragment: Fragment): StreamedCall {
    const { id, index } = fragment;
    const calls = this.#calls;
    const sameIndex = (call: StreamedCall): boolean => index !== undefined && call.index === index;
    const nearest =
      (id ? calls.findLast((call) => call.id === id && (index === undefined || sameIndex(call))) : undefined) ??
      calls.findLast(sameIndex) ??
      calls.at(-1);
    if (nearest && !startsAnother(fragment, nearest)) return nearest;

    if (calls.length === MAX_CALLS) throw runaway();
    const call: StreamedCall = { id, index, name: "", arguments: "" };
    this.#reply.grow(id.length);
    calls.push(call);
    return call;
  }
}

function startsAnother(fragment: Fragment, call: StreamedCall): boolean {
  const newId = fragment.id !== "" && call.id !== "" && fragment.id !== call.id;
  const newIndex = fragment.index !== undefined && call.index !== undefined && fragment.index !== call.index;
  if (!fragment.name) {
    // Arguments without a name continue an unfinished call, even if either the id or the index is new.
    if (!fragment.arguments) return newId;
    return (newId && newIndex) || ((newId || newIndex) && isCompleteJson(call.arguments));
  }
  if (newId || newIndex) return true;
  if (!call.name) return false;
  if (fragment.name !== call.name) return call.arguments !== "" || (fragment.index === undefined && !fragment.id);
  // This is a second call of the same tool, unless the provider is repeating a call that it has identified.
  const repeats = (fragment.id !== "" || fragment.index !== undefined) && fragment.arguments === call.arguments;
  return !repeats && fragment.arguments.startsWith("{") && isCompleteJson(call.arguments);
}

function isCompleteJson(text: string): boolean {
  return text.trimEnd().endsWith("}") && parseJson(text) !== undefined;
}

/** Parses calls that a model wrote as JSON text when it was required to call a tool. Returns none for ordinary text. */
export function callsInText(text: string, { tools, settings }: ModelRequest): Fields[] {
  const value = parseJson(text);
  const forced = typeof settings.toolChoice === "object" ? settings.toolChoice.name : undefined;
  const calls = (Array.isArray(value) ? value : [value]).map((item): Fields | undefined => {
    if (!isRecord(item)) return undefined;
    const { name, ...rest } = item;
    const tool = tools.find((offered) => offered.name === name);
    if (tool) return { name: tool.name, arguments: rest.arguments ?? rest.parameters ?? rest };
    return forced ? { name: forced, arguments: item } : undefined;
  });
  return calls.every((call) => call !== undefined) ? calls.map((call, index) => ({ ...call, index })) : [];
}
