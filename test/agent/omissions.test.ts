import * as fc from "fast-check";
import { Agent, fallbackModel, ModelError, summarizeWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test } from "vitest";
import { descsOf } from "../support/events.ts";
import { longTest, sized } from "../support/long.ts";
import { file, lacked, refusing, words } from "./refusing-provider.ts";
import { calling, converse, simple } from "./support.ts";

const HOUR_MS = 3_600_000;
const rejected = (detail?: string) =>
  new ModelError("provider_rejected", "No.", { refused: true, reported: true, detail });
const failed = () => new ModelError("provider_unavailable", "No.", { refused: true, reported: true, retryable: true });
const marksIn = ({ messages }) => messages.flatMap(({ content }) => /^m\d+\./.exec(content) ?? []);

/** A conversation with `length` earlier messages, and a model that fails with whatever `provider.error` gives. */
async function withHistory(length: number, modelOptions = {}) {
  const provider = { error: (_request) => undefined, count: 0, accepted: undefined };
  const model = scriptedModel(
    (request) => {
      provider.count++;
      // The model would otherwise keep every request.
      model.requests.length = 0;
      const error = provider.error(request);
      if (!error) provider.accepted = request;
      return error || "Fine.";
    },
    { contextWindow: 1e6, ...modelOptions },
  );
  const { chat } = converse([], { model });
  const ids = Array.from({ length }, (_, index) => `m${index}.`);
  await chat.append(ids.map((id, index) => ({ id, role: index % 2 ? "assistant" : "user", content: id })));
  const ask = async (message = "Go on.") => {
    const before = provider.count;
    return { ...(await chat.userMessage(message)), extra: provider.count - before - 1 };
  };
  return { chat, provider, ask, ids };
}

/** Whether a search is unfinished after the latest turn. */
function isSearching(chat) {
  const suspects = descsOf(chat.log(), "OmissionsChanged").findLast((desc) => desc.suspects !== undefined)?.suspects;
  return (suspects?.length ?? suspects ?? 0) > 0;
}

test("with up to five refused parts and random failures, the search ends, tells the truth, and all comes back", async () => {
  const scenario = fc.record({
    length: fc.oneof(fc.integer({ min: 2, max: 60 }), fc.integer({ min: 60, max: 2_000 }), fc.constant(2_000)),
    picks: fc.array(fc.nat(), { maxLength: 5 }),
    failureRate: fc.constantFrom(0, 0.1, 0.3),
    refusal: fc.constantFrom(rejected, failed),
    noise: fc.constantFrom(rejected, failed),
    faultTurns: fc.integer({ min: 1, max: 16 }),
    /** The refused parts stay refused when the random failures end. */
    isLasting: fc.boolean(),
    seed: fc.integer(),
  });
  const property = fc.asyncProperty(scenario, async (given) => {
    const { length, picks, failureRate, refusal, noise, faultTurns, isLasting, seed } = given;
    const { chat, provider, ask, ids } = await withHistory(length);
    const bad = new Set(picks.map((pick) => ids[pick % length]));
    const dice = await fc.sample(fc.nat(999), { seed, numRuns: 2_000, unbiased: true });
    const refused = (request) => marksIn(request).some((mark) => bad.has(mark)) && refusal();
    const turn = async () => {
      const result = await ask();
      if (result.reason !== "completed") {
        expect([failureRate > 0, result.error.code]).toEqual([true, expect.stringMatching(/^provider_/)]);
        return undefined;
      }
      const seen = new Set(marksIn(provider.accepted));
      const missing = ids.filter((id) => !seen.has(id));
      const listed = (result.removed ?? []).map(({ id }) => id);
      expect(listed.filter((id) => /^m\d+\.$/.test(id)).sort()).toEqual(missing.toSorted());
      expect(provider.accepted.messages.filter(({ content }) => content.includes("refused it"))).toHaveLength(
        listed.length,
      );
      return listed.sort();
    };

    provider.error = (request) => (dice.pop() < failureRate * 1_000 ? noise() : refused(request));
    for (let count = 0; count < faultTurns; count++) await turn();
    if (faultTurns >= 10 && failureRate === 0) expect(isSearching(chat)).toBe(false);

    provider.error = isLasting ? refused : () => undefined;
    // A search that is still under way needs its turns too.
    const allowed = faultTurns + 2 + (isLasting ? 2 * bad.size : 0);
    for (let count = 1; count < allowed; count++) await turn();
    expect(await turn()).toEqual(isLasting ? [...bad].sort() : []);
    expect(isSearching(chat)).toBe(false);
    chat.close();
  });
  await fc.assert(property, {
    seed: Number(process.env.SEED ?? 25),
    numRuns: Number(process.env.RUNS ?? sized(2, 25)),
  });
}, 600_000);

longTest(
  "the search ends even if the provider never stops failing at random",
  async () => {
    const { chat, provider, ask } = await withHistory(2_000);
    const bad = ["m3.", "m600.", "m601.", "m1500.", "m1998."];
    const dice = await fc.sample(fc.nat(9), { seed: 7, numRuns: 5_000, unbiased: true });
    provider.error = (request) => (dice.pop() < 3 || marksIn(request).some((mark) => bad.includes(mark))) && rejected();
    let result = await ask();
    for (let turns = 0; turns < 40 && (isSearching(chat) || result.reason !== "completed"); turns++)
      result = await ask();
    expect([isSearching(chat), result.removed.map(({ id }) => id)]).toEqual([false, expect.arrayContaining(bad)]);
  },
  60_000,
);

describe("a part that is always refused", () => {
  const worst = { addedFields: () => ["cache_control"] };

  const CASES = [
    ["400", rejected, "m1001."],
    ["400", rejected, "m0."],
    ["500", failed, "m0."],
    ["500", failed, "m1997."],
  ];

  longTest.each(CASES)(
    "with %s takes at most 20 extra requests to find among 2,000, and 6 in the next 100 turns",
    async (_, error, bad) => {
      const { provider, ask } = await withHistory(1_998, worst);
      await ask({ content: "See.", attachments: [file("photo")] });
      provider.error = (request) => marksIn(request).includes(bad) && error();
      const first = await ask();
      expect(first.removed).toEqual([{ id: bad, part: "text", cause: error().code }]);
      expect(first.extra).toBeLessThanOrEqual(20);
      const retriedAt = [];
      for (let turn = 1; turn <= 100; turn++) {
        const { extra, removed } = await ask();
        expect(removed).toEqual(first.removed);
        retriedAt.push(...Array(extra).fill(turn));
      }
      expect(retriedAt).toEqual([1, 3, 7, 15, 31, 63]);
    },
    60_000,
  );

  test("is tried again after an hour of silence", async () => {
    const { chat, provider, ask } = await withHistory(4);
    provider.error = (request) => marksIn(request).includes("m1.") && rejected();
    for (let turn = 0; turn < 4; turn++) await ask();
    provider.error = () => undefined;
    await chat.advanceTime(HOUR_MS - 60_000);
    expect(lacked(await ask())).toEqual(["text"]);
    await chat.advanceTime(HOUR_MS);
    expect(await ask()).toMatchObject({ extra: 0, reason: "completed" });
    expect(marksIn(provider.accepted)).toHaveLength(4);
  });

  test("is given as it was sent for each past reply", async () => {
    const { chat, provider, ask } = await withHistory(4);
    await ask({ content: "See.", attachments: ["a", "b", "c"].map((name) => file(name)) });
    provider.error = ({ messages }) => /m2\.|"name":"[ac]"/.test(JSON.stringify(messages)) && rejected();
    expect(lacked(await ask()).sort()).toEqual(["a", "c", "text"]);
    const { seq } = chat.log().findLast(({ desc }) => desc.type === "AssistantMessage");
    const shown = ({ messages }) =>
      messages.map(({ content, attachments = [] }) => [content, attachments.map(({ name }) => name)]);
    expect(shown(await chat.readRequest(seq))).toEqual(shown(provider.accepted));
  });

  test("stays in the requests of any other model", async () => {
    const picky = scriptedModel(({ messages }) => (messages[0].content === "Rude." ? rejected() : "Fine."), {
      name: "picky",
    });
    const other = scriptedModel(() => "Fine.", { name: "other" });
    let model = other;
    const { chat } = converse([], { model: () => model });
    await chat.userMessage("Rude.");
    const results = [];
    for (model of [picky, other, picky]) results.push(lacked(await chat.userMessage("Go on.")));
    expect([results, other.requests.at(-1).messages[0].content]).toEqual([[["text"], [], ["text"]], "Rude."]);
  });

  test("is looked for with the model that refused it, when its fallback is down", async () => {
    let isStrict = false;
    const picky = scriptedModel(({ messages }) => (isStrict && messages[0].content === "Rude." ? rejected() : "Fine."));
    const down = scriptedModel(() => new ModelError("provider_auth", "No key."), { name: "down" });
    const { chat } = converse([], { model: fallbackModel([picky, down]) });
    await chat.userMessage("Rude.");
    isStrict = true;
    expect(await chat.userMessage("Go on.")).toMatchObject({ content: "Fine.", removed: [{ part: "text" }] });
    expect(down.requests).toHaveLength(1);
  });
});

test("a search goes on from where a restart cut it off", async () => {
  const { chat, provider, ask } = await withHistory(1_000);
  const unbroken = await withHistory(1_000);
  unbroken.provider.error = (request) => marksIn(request).includes("m333.") && rejected();
  const { extra } = await unbroken.ask();
  provider.error = (request) => {
    if (provider.count === 9) setTimeout(() => chat.restart(), 5);
    return provider.count === 9 ? new Promise(() => {}) : unbroken.provider.error(request);
  };
  const { turn } = await chat.send("Go on.");
  await chat.result(turn).catch(() => {});
  expect((await chat.result(turn)).removed).toMatchObject([{ id: "m333." }]);
  expect(provider.count).toBeLessThanOrEqual(1 + extra + 2);
  expect((await ask()).extra).toBe(1);
});

test("a reply of an unfinished search lists all that it lacks, and later turns lack only what is refused", async () => {
  const { provider, ask } = await withHistory(400);
  const bad = ["m20.", "m137.", "m270.", "m391."];
  provider.error = (request) => marksIn(request).some((mark) => bad.includes(mark)) && rejected();
  const first = await ask();
  expect([first.reason, first.removed.length]).toEqual(["completed", 400 - marksIn(provider.accepted).length]);
  expect(first.removed.length).toBeGreaterThan(bad.length);
  await ask();
  expect((await ask()).removed.map(({ id }) => id).sort()).toEqual(bad.toSorted());
});

describe("a limit on the files of one request", () => {
  test("makes the oldest give way to each new one, at two free requests for each", async () => {
    const { provider, ask } = refusing();
    provider.refuse = (body) => body.split("base64,").length - 1 > 20 && 400;
    const results = [];
    for (let turn = 0; turn < 24; turn++) results.push(await ask({ content: "See.", attachments: [file(`f${turn}`)] }));
    expect(results.slice(19).map(lacked)).toEqual([
      [],
      ["f0"],
      ["f0", "f1"],
      ["f0", "f1", "f2"],
      ["f0", "f1", "f2", "f3"],
    ]);
    expect(new Set(results.map(({ reason }) => reason))).toEqual(new Set(["completed"]));
  });

  test("that a message of many photos passes takes the oldest, and no more of them than it must", async () => {
    const { provider, ask } = refusing();
    provider.refuse = (body) => body.split("base64,").length - 1 > 20 && 400;
    for (let turn = 0; turn < 20; turn++) await ask({ content: "See.", attachments: [file(`f${turn}`)] });
    const result = await ask({ content: "See.", attachments: [..."abcd"].map((name) => file(name)) });
    expect([result.reason, lacked(result).sort()]).toEqual(["completed", ["f0", "f1", "f2", "f3"]]);
  });
});

test("photos that get 500 for ten turns all come back", async () => {
  const { provider, ask } = refusing();
  for (let turn = 0; turn < 5; turn++) await ask({ content: "See.", attachments: [file(`f${turn}`)] });
  provider.refuse = (body) => body.includes("image_url") && 500;
  for (let turn = 0; turn < 10; turn++) expect(lacked(await ask("Go on."))).toHaveLength(5);
  provider.refuse = () => undefined;
  for (let turn = 0; turn < 11; turn++) await ask("Go on.");
  expect([lacked(await ask("Go on.")), provider.bodies.at(-1).match(/base64/g).length]).toEqual([[], 5]);
});

describe("a field that turnlog has added", () => {
  test.each(["No.", "Unrecognized request argument supplied: stream_options"])(
    "is left out for a server that answers %j, before any fallback is asked",
    async (said) => {
      const { provider, model } = refusing();
      const second = scriptedModel(() => "Fallback.", { name: "second" });
      const { chat } = converse([], { model: fallbackModel([model, second]) });
      Object.assign(provider, { words: said, refuse: (body) => body.includes("stream_options") && 400 });
      const removed = [{ id: "", part: "field", name: "stream_options", cause: "provider_rejected" }];
      for (let turn = 0; turn < 3; turn++)
        expect(await chat.userMessage("Hi")).toMatchObject({ reason: "completed", removed });
      expect([provider.bodies.length, second.requests.length]).toEqual([2 + 2 + 1, 0]);
    },
  );

  test("comes back on the next turn if it was another field that the server refused", async () => {
    const { provider, ask } = await withHistory(2, { addedFields: () => ["cache_control", "stream_options"] });
    provider.error = ({ withoutFields = [] }) => !withoutFields.includes("cache_control") && rejected();
    expect([lacked(await ask()), lacked(await ask())]).toEqual([
      ["cache_control", "stream_options"],
      ["cache_control"],
    ]);
  });
});

test("a text comes back although the reasoning that was signed without it is then refused", async () => {
  let isStrict = true;
  const signed = (request) => request.messages[0].content;
  const model = {
    name: "signing",
    contextWindow: 1e5,
    async generate(request, sink) {
      if (isStrict && signed(request) === "Rude." && request.messages.length > 1) throw rejected();
      if (request.messages.some(({ providerState }) => providerState && providerState.data !== signed(request)))
        throw new ModelError("provider_rejected", "No.", { refused: true, blamesReasoning: true });
      await sink.delta({ kind: "text", content: `Read ${signed(request)}` });
      return { finishReason: "stop", providerState: { origin: "signing", data: signed(request) } };
    },
  };
  const { chat } = converse([], { model });
  await chat.userMessage("Rude.");
  expect(lacked(await chat.userMessage("Go on.")).sort()).toEqual(["reasoning", "text"]);
  isStrict = false;
  expect((await chat.userMessage("Go on.")).content).toBe("Read Rude.");
});

describe("a reply that a filter cuts off", () => {
  test.each([{ content: "The way to" }, { toolCalls: [{ name: "wipe", arguments: "{}" }] }])(
    "after %j goes to the fallback, and no step is taken with it",
    async (start) => {
      let runs = 0;
      const first = scriptedModel(() => ({ ...start, finishReason: "content_filter" }));
      const model = fallbackModel([first, scriptedModel(() => "Whole.", { name: "second" })]);
      const { chat } = converse([], { model, tools: [simple("wipe", () => runs++)] });
      expect(await chat.userMessage("Hi")).toMatchObject({ reason: "completed", content: "Whole." });
      expect([runs, first.requests.length, descsOf(chat.log(), "AssistantMessage").length]).toEqual([0, 1, 1]);
    },
  );
});

describe("a summary", () => {
  /** Each summary names the messages that it has been given. */
  function summarizing(modelOptions = {}) {
    const world = { summary: (text) => text, answer: () => "Fine.", summaries: 0 };
    const names = ({ messages }) => [...new Set(JSON.stringify(messages).match(/#\d+#/g))];
    const cheap = scriptedModel((request) => {
      world.summaries++;
      return world.summary(names(request).join(""), request);
    });
    const model = scriptedModel((request) => world.answer(request), { contextWindow: 10_000, ...modelOptions });
    const { chat } = converse([], { model, summarize: summarizeWith(cheap) });
    let sent = 0;
    const say = (count = 600) => chat.userMessage(`#${sent++}# ${words(count)}`);
    const untilPruned = async () => {
      const count = () => descsOf(chat.log(), "ContextPruned").length;
      for (const before = count(); count() === before; ) await say();
    };
    return { chat, world, say, untilPruned, forgotten: () => sent - names(model.requests.at(-1)).length };
  }

  test.each([
    ["fails", () => failed()],
    ["is blank", () => " "],
    ["is cut off", () => ({ content: "The user has", finishReason: "length" })],
  ])("that %s leaves the good one, and the next covers what was missed", async (_, broken) => {
    const { chat, world, untilPruned, forgotten } = summarizing();
    await untilPruned();
    const summaries = () => descsOf(chat.log(), "ContextPruned").map(({ summary }) => summary);
    const working = world.summary;
    world.summary = broken;
    await untilPruned();
    await untilPruned();
    expect(summaries()).toEqual(Array(3).fill(summaries()[0]));
    expect(forgotten()).toBeGreaterThan(5);
    world.summary = working;
    chat.restart();
    await untilPruned();
    expect(forgotten()).toBe(0);
  });

  test("is paid for once in ten turns that fail, and is used when one passes", async () => {
    const { chat, world, say, untilPruned, forgotten } = summarizing();
    await untilPruned();
    world.answer = () => new ModelError("provider_auth", "No key.");
    while (world.summaries < 2) await say();
    for (let turn = 0; turn < 10; turn++) {
      await say(5);
      if (turn === 4) chat.restart();
    }
    world.answer = () => "Fine.";
    await say(5);
    expect([world.summaries, forgotten(), descsOf(chat.log(), "ContextPruned").length]).toEqual([2, 0, 2]);
  });

  test("that always fails on one message comes to cover all the others", async () => {
    const { world, say, untilPruned, forgotten } = summarizing();
    await say();
    world.summary = (text, { messages }) => (JSON.stringify(messages).includes("#1# word") ? rejected() : text);
    for (let count = 0; count < 8; count++) await untilPruned();
    expect(forgotten()).toBe(1);
  });

  test("whose model refuses what the agent's model does covers the messages around that", async () => {
    const { world, say, untilPruned, forgotten } = summarizing();
    await say();
    await say();
    const isRude = ({ messages }) => JSON.stringify(messages).includes("#1# word");
    world.answer = (request) => (isRude(request) ? rejected() : "Fine.");
    world.summary = (text, request) => (isRude(request) ? rejected() : text);
    await untilPruned();
    expect(forgotten()).toBe(1);
  });
});

test("a healthy conversation makes one request for each step, and stores nothing of recovery", async () => {
  const model = scriptedModel(({ messages }) => (messages.at(-1).role === "user" ? calling("look") : "Fine."));
  const agent = new Agent({ model, tools: [simple("look", () => 1)] });
  for (let turn = 0; turn < 5; turn++) expect(await agent.userMessage("Hi")).not.toHaveProperty("removed");
  const { events } = await agent.readEvents({ private: true });
  expect([model.requests.length, descsOf(events, "OmissionsChanged")]).toEqual([10, []]);
});

describe("a provider that starts to refuse the same item in another way", () => {
  const dropped = () => new ModelError("provider_unavailable", "Cut.", { retryable: true });
  const timedOut = () => new ModelError("provider_timeout", "Slow.", { retryable: true });
  const limited = () => new ModelError("provider_rate_limit", "Too many tokens.", { refused: true });

  test.each([failed, dropped, timedOut, limited])("fails no turn, and keeps no other item out (%#)", async (error) => {
    const { provider, ask } = await withHistory(8);
    provider.error = (request) => marksIn(request).some((mark) => /m[25]/.test(mark)) && rejected();
    expect(lacked(await ask())).toEqual(["text", "text"]);
    provider.error = (request) => marksIn(request).includes("m5.") && error();
    const results = [];
    for (let turn = 0; turn < 6; turn++) results.push(await ask());
    expect(new Set(results.map(({ reason }) => reason))).toEqual(new Set(["completed"]));
    expect(Math.max(...results.map(({ extra }) => extra))).toBeLessThanOrEqual(3);
    expect(results.at(-1).removed).toMatchObject([{ id: "m5." }]);
  });

  test.each([failed, dropped, limited])("does not stall an unfinished search (%#)", async (error) => {
    const { chat, provider, ask } = await withHistory(400);
    const bad = ["m20.", "m137.", "m270.", "m391."];
    let refusal = rejected;
    provider.error = (request) => marksIn(request).some((mark) => bad.includes(mark)) && refusal();
    await ask();
    expect(isSearching(chat)).toBe(true);
    refusal = error;
    for (let turn = 0; turn < 4; turn++) expect((await ask()).reason).toBe("completed");
    expect((await ask()).removed.map(({ id }) => id).sort()).toEqual(bad.toSorted());
  });
});

describe("a provider that takes 20 images", () => {
  const imagesIn = ({ messages }) => messages.flatMap(({ attachments = [] }) => attachments).length;

  test.each(sized([10], [1, 3, 10]))("is sent the newest 20 when a user sends %i every two hours", async (count) => {
    const { chat, provider, ask } = await withHistory(2);
    let paid = 0;
    provider.error = (request) => (imagesIn(request) > 20 ? rejected() : void paid++);
    for (let turn = 1; turn * count <= 60; turn++) {
      await chat.advanceTime(2 * HOUR_MS);
      const attachments = Array.from({ length: count }, (_, index) => file(`f${turn}-${index}`));
      const { reason, extra } = await ask({ content: "See.", attachments });
      expect([reason, paid, imagesIn(provider.accepted)]).toEqual(["completed", turn, Math.min(20, turn * count)]);
      expect(extra).toBeLessThanOrEqual(8);
    }
  });

  test("lets a tool take 50 screenshots in one turn", async () => {
    let shots = 0;
    const shot = simple("shot", (context) => context.attach(file(`s${shots++}`)).then(() => shots));
    const { chat } = converse(
      (request) => (imagesIn(request) > 20 ? rejected() : shots < 50 ? calling("shot") : "Done."),
      { tools: [shot], maxStep: 60 },
    );
    const { content, removed } = await chat.userMessage("Browse.");
    expect([content, removed.length]).toEqual(["Done.", 30]);
  });
});

test.each([
  ["a message", "Rude.", "No nuts.", undefined],
  ["the facts", "No nuts.", "Rude.", "facts"],
])("refusing %s does not cost the other text of the same message", async (_, bad, kept, name) => {
  const { chat, model } = converse(({ messages }) => (JSON.stringify(messages).includes(bad) ? rejected() : "Fine."), {
    facts: () => "No nuts.",
  });
  await chat.userMessage({ id: "m", content: "Rude.", attachments: [file("a"), file("b")] });
  expect((await chat.userMessage("What may I eat?")).removed).toEqual([
    { id: "m", part: "text", name, cause: "provider_rejected" },
  ]);
  const { seq } = chat.log().findLast(({ desc }) => desc.type === "AssistantMessage");
  const [sent] = model.requests.at(-1).messages;
  expect([sent.content, sent.attachments.length]).toEqual([expect.stringContaining(kept), 2]);
  expect((await chat.readRequest(seq)).messages[0].content).toBe(sent.content);
});

test.each([
  ["onBeforeRequest refuses", "onBeforeRequest", () => ({ refuse: "Spent." })],
  ["a hook supplies the reply", "onBeforeModelInvocation", () => ({ injectMessage: "Canned." })],
  ["a hook stops the turn", "onBeforeModelInvocation", ({ context }) => context.stop()],
])("a turn in which %s does not count as a successful retry", async (_, hook, handler) => {
  let isOn = false;
  const { chat, model } = converse(({ messages }) => (messages[0].content === "Rude." ? rejected() : "Fine."), {
    install: (agent) => agent[hook]((payload) => (isOn ? handler(payload) : undefined)),
  });
  for (const content of ["Rude.", "Go on."]) await chat.userMessage(content);
  isOn = true;
  await chat.userMessage("Go on.");
  isOn = false;
  const before = model.requests.length;
  expect([lacked(await chat.userMessage("Go on.")), model.requests.length - before]).toEqual([["text"], 2]);
});

test("a fallback with the same name as the model that refused gets the whole history", async () => {
  let isDown = false;
  const first = scriptedModel(({ messages }) => {
    if (isDown) return new ModelError("provider_auth", "No key.");
    return messages[0].content === "Rude." ? rejected() : "Fine.";
  });
  const second = scriptedModel(() => (isDown ? "Whole." : new ModelError("provider_auth", "No key.")));
  const { chat } = converse([], { model: fallbackModel([first, second]) });
  await chat.userMessage("Rude.");
  for (const _ of [1, 2]) expect(lacked(await chat.userMessage("Go on."))).toEqual(["text"]);
  isDown = true;
  expect([lacked(await chat.userMessage("Go on.")), second.requests.at(-1).messages[0].content]).toEqual([[], "Rude."]);
});
