// Turns the deltas of a call of `call_tool` into deltas of a call of the real tool, before hooks and clients see them.

import { abortable } from "../common/async.ts";
import { meantTool } from "../kernel/calls/tool-names.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import {
  deliver,
  type Model,
  type ModelDelta,
  type ModelRequest,
  type ReplyEnd,
  type ReplySink,
} from "../models/model.ts";
import { requestReply } from "../models/request.ts";
import { Envelope } from "./envelope.ts";
import { CALL_TOOL } from "./wrap.ts";

type CallDelta = Extract<ModelDelta, { kind: "toolCall" }>;

/** One call of a reply, which may turn out to be a call of `call_tool`. */
class StreamedCall {
  #latest: CallDelta;
  /** The text that the model has written and that has not been passed on. */
  #written = "";
  /** Null for a call of another tool. Undefined until arguments arrive, because until then the name may still grow. */
  #envelope: Envelope | null | undefined;
  readonly #sent: readonly ToolSpec[];

  constructor(first: CallDelta, sent: readonly ToolSpec[]) {
    this.#latest = first;
    this.#sent = sent;
  }

  add(delta: CallDelta): void {
    this.#latest = delta;
    this.#written += delta.content;
    if (this.#envelope === undefined && delta.content) this.#envelope = this.#isWrapped() ? new Envelope() : null;
    this.#envelope?.push(delta.content);
  }

  /** Call this when the reply has ended. Returns whether there is more to take. */
  end(): boolean {
    return this.#envelope?.end() ?? false;
  }

  /** Whether the name that clients are to see is known. */
  get isNamed(): boolean {
    if (this.#envelope !== undefined) return this.#envelope === null || this.#envelope.name !== undefined;
    return !CALL_TOOL.startsWith(this.#latest.name) && !this.#isWrapped();
  }

  /** All that has arrived since the last time, as one delta. A malformed call stays a call of `call_tool`. */
  take(): CallDelta {
    const envelope = this.#envelope;
    const content = this.#written;
    this.#written = "";
    if (!envelope?.name) return { ...this.#latest, content };
    return { ...this.#latest, name: envelope.name, content: envelope.takeArguments() };
  }

  /** How the model wrote the call, if it was a well-formed call of `call_tool`. */
  get form(): { index: number; asText: boolean } | undefined {
    return this.#envelope?.name ? { index: this.#latest.index, asText: this.#envelope.isText } : undefined;
  }

  #isWrapped(): boolean {
    return meantTool(this.#latest.name, this.#sent) === CALL_TOOL;
  }
}

/**
 * Like `requestReply`, but `sink` gets the real tools' calls. A call is held back until its real name is known. What
 * follows the call waits too, so that the reply's parts keep their order.
 */
export async function requestUnwrapped(model: Model, request: ModelRequest, sink: ReplySink): Promise<ReplyEnd> {
  const calls = new Map<number, StreamedCall>();
  const held = new Set<ModelDelta | StreamedCall>();
  const release = (isEnd: boolean): Promise<void> | undefined => {
    const ready: ModelDelta[] = [];
    for (const item of held) {
      if (item instanceof StreamedCall && !item.isNamed && !isEnd) break;
      ready.push(item instanceof StreamedCall ? item.take() : item);
      held.delete(item);
    }
    return deliver(ready, sink);
  };
  const end = await requestReply(model, request, {
    ...sink,
    delta(delta) {
      if (delta.kind === "toolCall") {
        const call = calls.get(delta.index) ?? new StreamedCall(delta, request.tools);
        calls.set(delta.index, call);
        call.add(delta);
        held.add(call);
      } else if (held.size === 0) return sink.delta(delta);
      else held.add({ ...delta });
      return release(false);
    },
  });
  for (const call of calls.values()) if (call.end()) held.add(call);
  const waiting = release(true);
  if (waiting) await abortable(waiting, sink.signal);
  const wrapped = [...calls.values()].flatMap(({ form }) => form ?? []);
  return end.providerState && wrapped.length > 0 ? { ...end, providerState: { ...end.providerState, wrapped } } : end;
}
