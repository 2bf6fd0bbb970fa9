import * as fc from "fast-check";
import { Agent, agentTool, ModelError, outputGuardrail, titleWith } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { descsOf, streamedText } from "../support/events.ts";
import { sized } from "../support/long.ts";
import { converse, never, stalling } from "./support.ts";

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

test.each([
  ["Mail jo@example.org now, ", "Mail [redacted] now, "],
  ["Mail jo@example.org now", "Mail [redacted] "],
  ["Mail jo@example.org", "Mail [redacted]"],
  ["Mail jo@exam", "Mail "],
  ["jo@exam", undefined],
])("a cancel after %j keeps %j", async (said, kept) => {
  const { chat, events, model } = converse([stalling(said)], {
    install: (agent) => agent.use(outputGuardrail({ redact })),
  });
  await chat.send("go");
  await vi.waitFor(() => expect(model.requests).toHaveLength(1));
  await chat.cancel();
  expect([streamedText(events), descsOf(chat.log(), "AssistantMessage")[0]?.content]).toEqual([kept ?? "", kept]);
});

const CARD = /\b\d(?:[ -]?\d){15}\b/g;
const SECRETS = ["4111 1111 1111 1111", "5500005555555559", "jo.b@mail.example.org"];
const hidden = (text) => text.replace(EMAIL, "#").replace(CARD, "#");
const sizes = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1 });

function split(kind, text, lengths) {
  const deltas = [];
  for (let at = 0; at < text.length; at += deltas.at(-1).content.length)
    deltas.push({ kind, content: text.slice(at, at + lengths[deltas.length % lengths.length]) });
  return deltas;
}

/** Runs a turn whose first reply streams `deltas` and then ends as `ending` says. Gives all that anyone can read of it. */
async function turnOf(deltas, ending, { replacement = "#", ...options } = {}) {
  const sent = Promise.withResolvers<void>();
  let requests = 0;
  const generate = async (_, sink) => {
    if (requests++ > 0) throw new ModelError("provider_unavailable", "Down");
    for (const delta of deltas) await sink.delta(delta);
    sent.resolve();
    if (ending === "cancel") await never;
    if (ending === "broken") throw new ModelError("provider_unavailable", "Cut", { retryable: true, retryAfterMs: 0 });
    return { finishReason: ending };
  };
  const agent = new Agent({
    model: { name: "m", contextWindow: 1e5, thinkTag: "ignored", generate },
    limits: { deltaMergeMs: 0, maxOutputRepairs: 0 },
    maxStep: 1,
    ...options,
  }).use(outputGuardrail({ redact: [EMAIL, CARD], replacement }));
  const events = [];
  agent.events.addListener((event) => events.push(event));
  const pending = agent.userMessage("go").catch((error) => error);
  await sent.promise;
  if (ending === "cancel") await agent.cancel();
  const result = await pending;
  const rows = (await agent.readEvents({ private: true })).events;
  await vi.waitFor(() => expect(events.map(({ seq }) => seq)).toContain(rows.at(-1).seq), { interval: 1 });
  const reasoning = descsOf(events, "ReasoningDelta").reduce((all, { content }) => all + content, "");
  return {
    result,
    rows,
    stored: descsOf(rows, "AssistantMessage")[0],
    streamed: { content: streamedText(events), reasoning },
  };
}

const CUTS = ["cancel", "broken", "length", "content_filter", "other"];

test("however a reply is interleaved and wherever it is cut, what gets out is a start of the redacted whole", async () => {
  const words = fc.array(fc.constantFrom(...SECRETS, "Pay with", "42", "😀", "a@", "so on"), {
    minLength: 1,
    maxLength: 8,
  });
  const property = fc.asyncProperty(
    fc.record({ thought: words, said: words, lengths: sizes, cut: fc.nat(), ending: fc.constantFrom("stop", ...CUTS) }),
    fc.array(fc.constantFrom("text", "text", "reasoning", "reasoning", "toolCall"), { maxLength: 60, size: "max" }),
    async ({ thought, said, lengths, cut, ending }, order) => {
      const whole = { text: said.join(", "), reasoning: thought.join(", ") };
      const queues = {
        text: split("text", whole.text, lengths),
        reasoning: split("reasoning", whole.reasoning, lengths),
      };
      const call = { kind: "toolCall", index: 0, name: "tool", content: " " };
      const mixed = order.flatMap((kind) => (kind === "toolCall" ? call : queues[kind].splice(0, 1)));
      const all = [...mixed, ...queues.reasoning, ...queues.text];
      const deltas = ending === "stop" ? all : all.slice(0, cut % (all.length + 1));
      const { result, stored, streamed } = await turnOf(deltas, ending);
      for (const [kind, field] of [
        ["text", "content"],
        ["reasoning", "reasoning"],
      ]) {
        const given = deltas.map((delta) => (delta.kind === kind ? delta.content : "")).join("");
        const shown = stored ? (stored[field] ?? "") : streamed[field];
        // A cancel may come before the first frame is out.
        expect(ending === "cancel" ? [shown, ""] : [shown]).toContain(streamed[field]);
        expect(hidden(whole[kind]).slice(0, ending === "stop" ? undefined : shown.length)).toBe(shown);
        expect(shown.isWellFormed()).toBe(true);
        if (!stored && ending !== "cancel") continue;
        // No match has a comma, so everything up to the last one is safe to keep.
        expect(shown.startsWith(hidden(given.slice(0, given.lastIndexOf(",") + 1)))).toBe(true);
      }
      expect(["", stored?.content]).toContain(result.content ?? "");
    },
  );
  await fc.assert(property, { seed: 1, numRuns: sized(30, 400) });
});

test("JSON is matched as it reads once parsed, however it is escaped, fenced, split or cut", async () => {
  const replacement = '<"\\\n>';
  const text = fc
    .array(fc.tuple(fc.constantFrom(...SECRETS, "ok", "😀", "42"), fc.constantFrom("\n", "\t", '"', "\\", "/", "}")), {
      maxLength: 3,
    })
    .map((parts) => parts.flat().join(""));
  const scalar = fc.oneof(text, fc.constantFrom(5500005555555559, -1.5, 1e21, true, null));
  const value = fc.oneof(
    scalar,
    fc.array(fc.oneof(scalar, fc.dictionary(text, fc.array(scalar, { maxLength: 2 }), { maxKeys: 1 })), {
      maxLength: 3,
    }),
    fc.dictionary(text, scalar, { maxKeys: 1 }),
  );
  const hide = (one) => one.replace(EMAIL, () => replacement).replace(CARD, () => replacement);
  const expected = (one) => {
    if (typeof one === "string" || one === 5500005555555559) return hide(`${one}`);
    if (Array.isArray(one)) return one.map(expected);
    if (typeof one !== "object" || one === null) return one;
    return Object.fromEntries(Object.entries(one).map(([key, inner]) => [hide(key), expected(inner)]));
  };
  /** Writes every `nth` UTF-16 unit of each string as `\uXXXX`. */
  const escaped = (json, nth) =>
    json.replace(/"(?:\\.|[^"\\])*"/g, (string) => {
      const units = JSON.parse(string).split("");
      const write = (unit, at) =>
        at % nth === nth - 1 || !unit.isWellFormed()
          ? `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`
          : JSON.stringify(unit).slice(1, -1);
      return `"${units.map(write).join("")}"`;
    });
  const frames = fc.constantFrom(
    ["", ""],
    [" \n", "\n"],
    ["```json\n", "\n```"],
    [`A ["stray quote, and ${SECRETS[1]}:\n\`\`\`\n`, `\n\`\`\`\nAsk ${SECRETS[2]} [${SECRETS[0]}]`],
    ["So {I think.</think>\n", ""],
  );
  const property = fc.asyncProperty(
    fc.record({ value, frames, lengths: sizes, nth: fc.constantFrom(1, 3, 1000), indent: fc.nat(1), cut: fc.nat() }),
    fc.constantFrom(...CUTS),
    async ({ value, frames: [before, after], lengths, nth, indent, cut }, ending) => {
      const json = escaped(JSON.stringify(value, null, indent), nth);
      const reply = before + json + after;
      const options = { output: z.unknown(), replacement };
      const { result, stored, streamed } = await turnOf(split("text", reply, lengths), "stop", options);
      expect([result.reason, result.output]).toEqual(["completed", expected(value)]);
      expect(streamed.content).toBe(stored.content);
      expect(stored.content).not.toMatch(/4111|5500|jo\.b/);
      if (JSON.stringify(expected(value)) === JSON.stringify(value)) expect(stored.content).toContain(json);

      const part = await turnOf(split("text", reply.slice(0, cut % reply.length), lengths), ending, options);
      for (const shown of [part.streamed.content, part.stored?.content ?? "", part.result.content ?? ""])
        expect(stored.content.slice(0, shown.length)).toBe(shown);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: sized(30, 400) });
});

test.each([
  ['Here: {"a":"x\\n4111 1111 1111 1111"} ok', 'Here: {"a":"x\\n#"} ok'],
  ['{a: "x\\njo@example.org", b: 4111 1111 1111 1111,}', '{a: "x\\n#", b: #,}'],
  ['{"a":"\\q jo@example.org \\u12"}', '{"a":"\\q # \\u12"}'],
  ['{"a":5.500005555555559e15}', '{"a":"#"}'],
  ["4111 1111 1111 1111", "#"],
  ["[4111 1111 1111 1111]", "[#]"],
  ["See C:\\njo@example.org", "See C:\\#"],
])("with `output`, %j becomes %j", async (said, kept) => {
  const { stored, streamed } = await turnOf(split("text", said, [1]), "stop", { output: z.unknown() });
  expect([stored.content, streamed.content]).toEqual([kept, kept]);
});

test("with `output`, reasoning is plain text, and a repair is redacted like the first reply", async () => {
  const note = `Card:\n${SECRETS[0]}`;
  const { chat, model } = converse(
    [{ reasoning: '["\\njo@example.org"]', content: JSON.stringify({ wrong: note }) }, JSON.stringify({ note })],
    {
      output: z.object({ note: z.string() }),
      install: (agent) => agent.use(outputGuardrail({ redact: [EMAIL, CARD] })),
    },
  );
  expect(await chat.userMessage("go")).toMatchObject({ output: { note: "Card:\n[redacted]" } });
  expect(descsOf(chat.log(), "AssistantMessage")[0].reasoning).toBe('["\\[redacted]"]');
  expect(JSON.stringify([chat.log(), model.requests])).not.toContain("4111 ");
});

test("a match in interim text does not join that text to the JSON answer", async () => {
  const generate = async (_, sink) => {
    await sink.delta({ kind: "text", part: 0, content: "Asking jo@example.org first." });
    await sink.delta({ kind: "text", part: 1, content: JSON.stringify({ note: "To:\njo@example.org" }) });
    const parts = [
      { id: 0, kind: "text", interim: true },
      { id: 1, kind: "text" },
    ];
    return { finishReason: "stop", parts };
  };
  const agent = new Agent({
    model: { name: "m", contextWindow: 1e5, generate },
    output: z.object({ note: z.string() }),
  });
  const { output } = await agent.use(outputGuardrail({ redact })).userMessage("go");
  expect(output).toEqual({ note: "To:\n[redacted]" });
});

test("a second guardrail reads what the first has left, also the text that the first held back", async () => {
  const { agent, events } = speaking(
    ["Code 12", "34, write to jo@x", ".org"].map((content) => ({ kind: "text", content })),
  );
  agent.use(outputGuardrail({ redact: [/\d{4}/, "to #"], replacement: "*" }));
  expect((await agent.userMessage("Hi")).content).toBe("Code *, write *");
  await agent.events.flush();
  expect(streamedText(events)).toBe("Code *, write *");
});

test("a title that the token limit cuts off loses the start of a match", async () => {
  const titler = scriptedModel([{ content: "Mail to jo@exam", finishReason: "length" }]);
  const { chat } = converse(["Done"], {
    install: (agent) => agent.use(outputGuardrail({ redact })).use(titleWith(titler)),
  });
  await chat.userMessage("go");
  await vi.waitFor(() => expect(JSON.stringify(chat.log())).toContain('"title":"Mail to"'));
});

test("a sub-agent that is given `output` by its tool reports redacted values", async () => {
  const ask = agentTool({ name: "ask", description: "Ask", agent: "clerk", output: z.object({ note: z.string() }) });
  const model = scriptedModel([JSON.stringify({ note: `Card:\n${SECRETS[0]}\njo@example.org` })]);
  const boss = scriptedModel([{ toolCalls: [{ name: "ask", arguments: { task: "Look" } }] }, "Done"]);
  const chat = testConversation(({ agent }) =>
    agent === "clerk"
      ? new Agent({ model }).use(outputGuardrail({ redact: [EMAIL, CARD], replacement: "#" }))
      : new Agent({ model: boss, tools: [ask] }),
  );
  onTestFinished(() => chat.close());
  await chat.userMessage("go");
  expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([{ result: { note: "Card:\n#\n#" } }]);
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
