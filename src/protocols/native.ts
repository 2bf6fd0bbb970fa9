// turnlog's own wire format: a cursor and an event in each frame.
import { publicView } from "../events/privacy.ts";
import type { AgentEvent } from "../events/schema.ts";
import type { Encoder } from "./encoder.ts";

function encoderOf(view: (event: AgentEvent) => AgentEvent | undefined): Encoder {
  // Followers that keep up are handed the same objects, so an event is serialized once for all of them.
  const texts = new WeakMap<AgentEvent, string>();
  return {
    frame({ event, cursor }) {
      // JSON has no raw line break, so no text can end its frame or start another.
      const text = texts.get(event) ?? JSON.stringify(view(event)) ?? "";
      texts.set(event, text);
      return text && `id: ${cursor}\ndata: ${text}\n\n`;
    },
  };
}

export const publicEncoder: Encoder = encoderOf(publicView);
export const privateEncoder: Encoder = encoderOf((event) => event);
