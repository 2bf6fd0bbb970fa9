// Reads the native event stream back into frames, for server code that follows a conversation from a Worker.

import { createParser } from "eventsource-parser";
import type { FrameReader } from "../../features/link.ts";
import type { Frame } from "../../kernel/log/follower.ts";

export function readFrames(body: ReadableStream<Uint8Array>, onClose: () => void): FrameReader {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  const frames: Frame[] = [];
  const parser = createParser({ onEvent: ({ id = "", data }) => frames.push({ cursor: id, event: JSON.parse(data) }) });
  return {
    async read() {
      // A stream that breaks is resumed in the same way as one that ends.
      const chunk = await reader.read().catch(() => undefined);
      if (!chunk || chunk.done) return undefined;
      parser.feed(decoder.decode(chunk.value, { stream: true }));
      return frames.splice(0);
    },
    close() {
      onClose();
      reader.cancel().catch(() => {});
    },
  };
}
