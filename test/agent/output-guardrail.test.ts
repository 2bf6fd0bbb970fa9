import * as fc from "fast-check";
import { Agent, outputGuardrail } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { descsOf } from "../support/events.ts";
import { converse, stalling } from "./support.ts";

const EMAIL = /\b[\w.]+@\w+(\.\w+)+/g;
const redact = [EMAIL, "a (secret)"];
const clean = (text) => text.replace(EMAIL, "#").replaceAll("a (secret)", "#");

function speaking(deltas, end = {}) {
  const events = [];
  const generate = async (_, sink) => {
    for (const delta of deltas) await sink.delta(delta);
    return { finishReason: "stop", ...end };
  };
  const agent = new Agent({
    model: { name: "m", contextWindow: 1e5, thinkTag: "ignored", generate },
    limits: { deltaMergeMs: 0 },
  });
  agent
    .use(outputGuardrail({ redact, replacement: "#", holdBackChars: 24 }))
    .events.addListener((event) => events.push(event));
  return { agent, events };
}

test("however a reply is split, no match is in any frame or row, and all else is", async () => {
  const words = fc.array(
    fc.constantFrom(
      "Write to ",
      "jo.b@mail.example.org ",
      "x@y.z, ",
      "a (secret) ",
      "a (sec ",
      "😀😀😀 ",
      "@ ",
      "and so on and so on ",
    ),
    { minLength: 1, maxLength: 30, size: "max" },
  );
  const property = fc.asyncProperty(
    words,
    words,
    fc.array(fc.integer({ min: 1, max: 30 }), { minLength: 1 }),
    async (thought, said, sizes) => {
      const split = (kind, text) => {
        const deltas = [];
        for (let letters = [...text]; letters.length > 0; )
          deltas.push({ kind, content: letters.splice(0, sizes[deltas.length % sizes.length]).join("") });
        return deltas;
      };
      const [reasoning, content] = [thought.join(""), said.join("")];
      const { agent, events } = speaking([...split("reasoning", reasoning), ...split("text", content)]);
      await agent.userMessage("go");
      await vi.waitFor(() => expect(descsOf(events, "PostConversation")).toHaveLength(1), { interval: 1 });
      const pieces = ["ReasoningDelta", "AssistantMessageDelta"].map((type) =>
        descsOf(events, type).map((delta) => delta.content),
      );
      expect(pieces.map((some) => some.join(""))).toEqual([clean(reasoning), clean(content)]);
      expect(pieces.flat().every((piece) => piece.isWellFormed())).toBe(true);
      expect(descsOf(events, "AssistantMessage")).toMatchObject([
        { reasoning: clean(reasoning), content: clean(content) },
      ]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test("a match that another part splits is not shown whole", async () => {
  const { agent, events } = speaking(
    [
      ["text", "jo@exa"],
      ["reasoning", "hm"],
      ["text", "mple.org!"],
    ].map(([kind, content]) => ({ kind, content })),
  );
  expect((await agent.userMessage("go")).content).toBe("#!");
  expect(
    descsOf(events, "AssistantMessageDelta")
      .map(({ content }) => content)
      .join(""),
  ).not.toMatch(EMAIL);
});

test.each([
  [{ data: { summary: "to jo@example.org" } }, undefined],
  [
    { quoted: "to jo@example.org", data: "opaque" },
    { origin: "m", data: "opaque" },
  ],
])("the provider's state does not carry a match back (%j)", async (fields, kept) => {
  const deltas = [
    { kind: "reasoning", content: "to jo@example.org" },
    { kind: "text", content: "ok" },
  ];
  const { agent } = speaking(deltas, { providerState: { origin: "m", ...fields } });
  await agent.userMessage("go");
  expect(descsOf((await agent.readEvents({ private: true })).events, "AssistantMessage")[0].providerState).toEqual(
    kept,
  );
});

test("a cancel lets out what was held back", async () => {
  const { chat, events, model } = converse([stalling("Mail jo@example.org now")], {
    install: (agent) => agent.use(outputGuardrail({ redact })),
  });
  await chat.send("go");
  await vi.waitFor(() => expect(model.requests).toHaveLength(1));
  await chat.cancel();
  const said = [...descsOf(events, "AssistantMessageDelta"), ...descsOf(chat.log(), "AssistantMessage")];
  expect(said.map(({ content }) => content)).toEqual(Array(2).fill("Mail [redacted] now"));
});

test("a match that goes on and on is not searched again for every delta", async () => {
  const searches = vi.spyOn(String.prototype, "matchAll");
  const agent = new Agent({ model: scriptedModel([{ content: ["key-", ...Array(5_000).fill("abcd"), " ok"] }]) });
  const { content } = await agent.use(outputGuardrail({ redact: /key-\w+/ })).userMessage("go");
  const searchedChars = searches.mock.contexts.reduce((sum, text) => sum + text.length, 0);
  searches.mockRestore();
  expect(content).toBe("[redacted] ok");
  expect(searchedChars).toBeLessThan(25 * 20_000);
});

test.each([{ redact: undefined }, { redact: "a", holdBackChars: Number.NaN }])("%o is refused", (options) => {
  expect(() => outputGuardrail(options)).toThrow(/outputGuardrail needs/);
});
