import { isRecord, type Json, parseJson } from "../../common/json.ts";
import { MAX_CALLS } from "../../common/limits.ts";
import { argumentsOf, type Fields, fieldsOf, textOf } from "../fields.ts";
import type { ModelRequest } from "../model.ts";
import { type ReplyStream, runaway } from "../reply-stream.ts";

/** A call as the provider describes it, or a fragment of one. */
interface Fragment {
  id: string;
  index: number | undefined;
  name: string;
  arguments: string;
}

interface StreamedCall extends Fragment {
  /** Our index, given once there is something to show. */
  position?: number;
  extra?: Json;
}

/** Sorts fragments into calls. Providers leave out, repeat and reuse both ids and indexes, so neither is a key. */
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
    // A name may be repeated, sent again as far as it has got, or continued.
    const name = fragment.name.startsWith(call.name) ? fragment.name : call.name + fragment.name;
    const isRepeat = fragment.name && fragment.arguments === call.arguments && isWhole(call.arguments);
    const content = isRepeat ? "" : fragment.arguments;
    if (name === call.name && !content) return;

    this.#reply.grow(name.length - call.name.length);
    call.name = name;
    call.arguments += content;
    call.position ??= this.#reply.nextCall();
    this.#reply.add({ kind: "toolCall", index: call.position, name, content });
  }

  /** Each call's opaque fields, by our index, or nothing if no call has any. */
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
    // Nameless arguments carry on an unfinished call, even under a fresh id or index.
    if (!fragment.arguments) return newId;
    return (newId && newIndex) || ((newId || newIndex) && isWhole(call.arguments));
  }
  if (newId || newIndex) return true;
  if (!call.name) return false;
  if (fragment.name !== call.name) return call.arguments !== "" || (fragment.index === undefined && !fragment.id);
  // The same tool again, unless the provider is only repeating a call that it has identified.
  const repeats = (fragment.id !== "" || fragment.index !== undefined) && fragment.arguments === call.arguments;
  return !repeats && fragment.arguments.startsWith("{") && isWhole(call.arguments);
}

function isWhole(text: string): boolean {
  return text.trimEnd().endsWith("}") && parseJson(text) !== undefined;
}

/** The calls in `text`, where a model that was made to call a tool wrote them as its reply. None if it is just text. */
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
