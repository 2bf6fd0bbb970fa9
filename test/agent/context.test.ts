import { ModelError, summarizeWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { descsOf } from "../support/events.ts";
import { longTest } from "../support/long.ts";
import { calling, converse, converseOverHttp, simple } from "./support.ts";

const words = (count: number, word = "word") => `${word} `.repeat(count);
const lookup = (size: number) => simple("lookup", () => words(size), { readOnly: true });
const small = (script) => scriptedModel(script, { contextWindow: 1_000 });
const image = { mediaType: "image/png", url: `data:image/png;base64,${"A".repeat(4_000)}` };

/** Calls the tool `steps` times in each turn. */
function busyProvider(steps: number) {
  let calls = 0;
  return (_, reply) => {
    if (calls++ % (steps + 1) < steps) [reply.text(words(100, "note")), reply.toolCall("lookup")];
    else reply.text("Done.");
    reply.finish();
  };
}

describe("a small window", () => {
  longTest(
    "carries 500 tool-using turns, pruning in fewer than a third of the steps",
    { timeout: 120_000 },
    async () => {
      const { chat, provider } = await converseOverHttp(busyProvider(1), {
        contextWindow: 8_000,
        instructions: "Stay.",
        tools: [lookup(400)],
      });
      for (let turn = 0; turn < 500; turn++)
        expect((await chat.userMessage(`question ${turn}`)).reason).toBe("completed");
      const pruned = descsOf(chat.log(), "ContextPruned");
      expect(pruned.length).toBeGreaterThan(10);
      expect(pruned.length).toBeLessThan(1_000 / 3);
      expect(provider.requests.filter(({ rejected }) => rejected)).toEqual([]);
      expect(provider.requests.at(-1).body.messages[0]).toEqual({ role: "system", content: "Stay." });
      expect(descsOf(chat.log(), "UserMessage")).toHaveLength(500);
    },
  );

  test("carries one turn of 60 steps, which keeps its message", async () => {
    const { chat, provider } = await converseOverHttp(busyProvider(59), {
      contextWindow: 8_000,
      maxStep: 60,
      tools: [lookup(400)],
    });
    expect(await chat.userMessage("the task")).toMatchObject({ reason: "completed" });
    expect(descsOf(chat.log(), "ContextPruned").some(({ beforeSeq }) => beforeSeq)).toBe(true);
    expect(provider.requests.map(({ body }) => body.messages[0].content)).toEqual(Array(60).fill("the task"));
  });

  test("loses old results before any turn, and gives the start of a result that cannot fit", async () => {
    const model = small((_, { index }) => (index % 2 === 0 ? calling("lookup") : "ok"));
    const sizes = [400, 400, 5_000];
    const { chat } = converse([], { model, tools: [simple("lookup", () => words(sizes.shift()))] });
    for (const content of "ab") await chat.userMessage(content);
    expect(model.requests[3].messages.map(({ content }) => content.slice(0, 12))).toEqual([
      "a",
      "",
      "[This result",
      "ok",
      "b",
      "",
      "word word wo",
    ]);
    await chat.userMessage("c");
    expect(model.requests[5].messages.at(-1).content).toMatch(/^(word ){100}.*\[cut: 25000 characters in all\]$/s);
    expect(descsOf(chat.log(), "ContextPruned").at(-1).prunedTokenCount).toBeLessThan(800);
  });

  test("refuses a message that cannot fit, and stores nothing", async () => {
    const { chat } = converse([], { model: small([]) });
    await expect(chat.userMessage(words(900))).rejects.toMatchObject({ status: 413 });
    await expect(
      chat.userMessage({ content: "see", attachments: [{ mediaType: "image/png", url: "https://example.com/a.png" }] }),
    ).rejects.toMatchObject({ status: 413 });
    await expect(chat.notify(words(900))).rejects.toMatchObject({ status: 413 });
    expect(chat.log()).toEqual([]);
  });
});

describe("counting", () => {
  test("adds an estimate of only what is new to the provider's report, also after a restart", async () => {
    const countTokens = vi.fn((text) => text.length);
    const { chat } = converse(() => ({ content: "ok", usage: { inputTokens: 5_000, outputTokens: 20 } }), {
      countTokens,
    });
    for (let turn = 0; turn < 50; turn++) await chat.userMessage(`old ${turn}`);
    chat.restart();
    countTokens.mockClear();
    await chat.userMessage("new");
    expect(countTokens.mock.calls.flat().filter(Boolean)).toEqual(["new"]);
    expect(descsOf(chat.log(), "TokenCounted").at(-1).tokenCount).toBe(5_020 + "new".length + 4);
  });

  test("counts attachments, and takes old ones off when the files are over their size", async () => {
    const { chat, model } = converse(() => "ok", { limits: { maxWindowFileBytes: 5_000 } });
    for (const content of "ab") await chat.userMessage({ content, attachments: [image] });
    expect(descsOf(chat.log(), "TokenCounted")[0].tokenCount).toBeGreaterThan(1_000);
    expect(model.requests[1].messages).toEqual([
      { role: "user", content: expect.stringMatching(/^a\n\[The attachments/) },
      expect.objectContaining({ content: "ok" }),
      { role: "user", content: "b", attachments: [image] },
    ]);
    await chat.regenerate({ messageId: (await chat.state()).messages[0].id });
    expect(model.requests[2].messages).toEqual(model.requests[0].messages);
  });
});

describe("when the provider refuses", () => {
  test("an overflow in mid-turn prunes whole steps and asks again", async () => {
    const { chat, provider } = await converseOverHttp(busyProvider(6), {
      contextWindow: 2_000,
      modelOptions: { contextWindow: 100_000 },
      tools: [lookup(400)],
    });
    expect(await chat.userMessage("go")).toMatchObject({ reason: "completed" });
    const refused = provider.requests.filter(({ rejected }) => rejected);
    expect(refused.length).toBeGreaterThan(0);
    for (const { rejected } of refused) expect(rejected).toContain("maximum context length");
    expect(descsOf(chat.log(), "StepRetried").map(({ cause }) => cause)).toEqual(refused.map(() => "context_overflow"));
  });

  test("an overflow that nothing can shrink fails the turn at once, and the next turn works", async () => {
    const { chat, provider } = await converseOverHttp(busyProvider(0), {
      contextWindow: 500,
      modelOptions: { contextWindow: 100_000 },
    });
    expect(await chat.userMessage(words(1_000))).toMatchObject({
      reason: "failed",
      error: { code: "context_overflow" },
    });
    expect(provider.requests).toHaveLength(1);
    expect(await chat.userMessage("short")).toMatchObject({ reason: "completed" });
  });

  test("a text fails its own turn and no later one", async () => {
    const { chat, model } = converse(({ messages }) =>
      messages.some(({ content }) => content === "bad") ? new ModelError("provider_rejected", "Filtered") : "ok",
    );
    await chat.userMessage("bad");
    expect((await chat.state()).error).toEqual({ code: "provider_rejected", message: "Filtered" });
    for (const content of "ab") expect(await chat.userMessage(content)).toMatchObject({ reason: "completed" });
    expect([model.requests.length, (await chat.state()).error]).toEqual([7, undefined]);
  });

  test("every request for another reason, nothing leaves the window", async () => {
    let isBroken = false;
    const { chat, model } = converse(() => (isBroken ? new ModelError("provider_rejected", "No such model") : "ok"));
    await chat.userMessage({ content: "look", attachments: [image] });
    isBroken = true;
    for (const content of "ab") expect(await chat.userMessage(content)).toMatchObject({ reason: "failed" });
    isBroken = false;
    await chat.userMessage("c");
    expect(model.requests.at(-1).messages).toMatchObject([
      { attachments: [image] },
      {},
      { content: "a" },
      {},
      { content: "b" },
      {},
      { content: "c" },
    ]);
  });

  test("an attachment fails no turn", async () => {
    const { chat } = converse(({ messages }) =>
      messages.some(({ attachments }) => attachments) ? new ModelError("provider_rejected", "Bad image") : "ok",
    );
    expect(await chat.userMessage({ content: "look", attachments: [image] })).toMatchObject({ reason: "completed" });
    expect(await chat.userMessage("never mind")).toMatchObject({ reason: "completed" });
  });
});

describe("a summary", () => {
  async function filled(summarize) {
    const model = small(() => "ok");
    const { chat } = converse([], { model, summarize });
    for (let turn = 0; turn < 12; turn++)
      await chat.userMessage({ id: `m${turn}`, content: `turn ${turn} ${words(150)}` });
    return { chat, model };
  }

  test("replaces what leaves, builds on the one before, and its tokens count", async () => {
    const writer = scriptedModel((_, { index }) => ({
      content: `summary ${index}`,
      usage: { inputTokens: 10_000, outputTokens: 5 },
    }));
    const { chat, model } = await filled(summarizeWith(writer));
    expect(writer.requests[0].messages[1].content).toContain("user: turn 0");
    expect(writer.requests[1].messages[1].content).toContain("summary 0");
    expect(model.requests.at(-1).messages[0].content).toContain(`summary ${writer.requests.length - 1}`);
    expect((await chat.state()).usage.inputTokens).toBeGreaterThan(10_000 * writer.requests.length);
    expect(JSON.stringify(await chat.readEvents())).not.toContain("summary 0");
  });

  test("that fails or runs long costs no turn", async () => {
    const { chat, model } = await filled(
      vi.fn().mockReturnValueOnce(words(5_000, "long")).mockRejectedValue(new Error("Down")),
    );
    expect(descsOf(chat.log(), "PostConversation")).toHaveLength(12);
    expect(model.requests.at(-1).messages[0].content).toMatch(/long long/);
    expect(model.requests.at(-1).messages[0].content.length).toBeLessThan(600);
  });

  test.each([1, 6, 11])("is as it was, with the window, after regenerating from turn %i", async (turn) => {
    const { chat, model } = await filled(({ messages }) => `up to ${messages.at(-2).content.slice(0, 7)}`);
    await chat.regenerate({ messageId: `m${turn}` });
    expect(model.requests.at(-1).messages).toEqual(model.requests[turn].messages);
  });
});
