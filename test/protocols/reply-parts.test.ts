import * as fc from "fast-check";
import { createEvent } from "turnlog";
import { expect, test } from "vitest";
import { ReplyParts } from "../../src/protocols/reply-parts.ts";

const KEYS = ["reasoning", "text", "a", "b"] as const;
const text = fc.string({ unit: fc.constantFrom("x", "y"), maxLength: 2 });
const deltas = fc.array(
  fc.tuple(
    fc.constantFrom(...KEYS),
    text.map((rest) => `x${rest}`),
  ),
);

function descOf([key, content]: [string, string]) {
  if (key === "text") return { type: "AssistantMessageDelta", content } as const;
  if (key === "reasoning") return { type: "ReasoningDelta", content } as const;
  return { type: "ToolCallDelta", toolCallId: key, name: "tool", content } as const;
}

test("a follower ends with the stored reply and nothing open, whichever deltas it got and whatever a hook changed", async () => {
  const property = fc.property(
    deltas,
    fc.nat(),
    fc.option(deltas),
    fc.boolean(),
    (streamed, seen, rewritten, splitsReopened) => {
      const whole: Record<string, string> = {};
      for (const [key, content] of rewritten ?? streamed) whole[key] = (whole[key] ?? "") + content;
      const toolCalls = ["a", "b"]
        .filter((id) => id in whole)
        .map((id) => ({ id, name: "tool", arguments: whole[id] }));
      const { reasoning, text: content = "" } = whole;
      const stored = { type: "AssistantMessage", content, reasoning, toolCalls, finishReason: "stop" } as const;
      const draft = new ReplyParts({ splitsReopened });
      const changes = [...streamed.slice(0, seen % (streamed.length + 1)).map(descOf), stored].flatMap((desc) =>
        draft.add(createEvent(desc, { id: "reply" })),
      );

      const isInterleaved = streamed.some(
        ([key], at) => at > 0 && KEYS.indexOf(key) < KEYS.indexOf(streamed[at - 1][0]),
      );
      let order: string[] = [];
      let shown: Record<string, string> = {};
      const open = new Set<string>();
      for (const change of changes) {
        if (change.type === "drop") {
          expect([open.size, rewritten === null && !isInterleaved]).toEqual([0, false]);
          shown = {};
          order = [];
          continue;
        }
        const key = change.part.kind === "call" ? change.part.id : change.part.kind;
        expect(open.has(key)).toBe(change.type !== "open");
        if (change.type === "open" && (splitsReopened || !order.includes(key))) order.push(key);
        if (change.type === "grow") shown[key] = (shown[key] ?? "") + change.content;
        else if (change.type === "open") open.add(key);
        else open.delete(key);
      }
      expect([shown, order, open.size]).toEqual([whole, KEYS.filter((key) => key in whole), 0]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 500 });
});
