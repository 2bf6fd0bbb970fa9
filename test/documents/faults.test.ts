import { Agent, agentTool, fallbackModel, inputGuardrail, ModelError, summarizeWith } from "turnlog";
import { documents } from "turnlog/documents";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { definitionOf } from "../../src/agent/agent.ts";
import { addFileConverter } from "../../src/features/files/converters.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { calling, converse, simple } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";
import { docx, paragraph, pdf } from "./files.ts";

const WORD = { mediaType: "", name: "plan.docx", data: docx(paragraph("The code is tangerine.")) };
const PDF = { mediaType: "", name: "plan.pdf", data: pdf(["The code is tangerine."]) };
const install = (agent) => agent.use(documents());
const using = (convert) => (agent) =>
  addFileConverter(definitionOf(agent), { name: "test", takes: () => true, convert });
const text = (words) => ({ mediaType: "text/plain", data: new Blob([words]).stream() });
const never = () => new Promise(() => {});

/** The contents of the files in the model's last request. */
const lastFiles = ({ requests }) =>
  Promise.all(
    requests
      .at(-1)
      .messages.flatMap(({ attachments = [] }) => attachments)
      .map(async ({ url }) => (await fetch(url)).text()),
  );
const ask = async (chat, ...files) =>
  chat.userMessage({
    id: "m",
    content: "Read",
    attachments: await Promise.all(files.map((file) => chat.upload(file))),
  });

describe("redacting a text", () => {
  test("deletes a document that no request has converted yet, and no other", async () => {
    const { chat, model } = converse(() => "ok", { install });
    const other = { ...WORD, data: docx(paragraph("Harmless.")) };
    const attachments = [await chat.upload(WORD), await chat.upload(other)];
    await chat.upload({ mediaType: "", data: WORD.data.subarray(0, 200), name: "torn.docx" });
    await chat.append([{ role: "user", content: "Read", attachments }]);
    expect(await chat.redact({ text: "tangerine" })).toEqual({ found: true });
    await chat.userMessage("And?");
    expect(await lastFiles(model)).toEqual(["[redacted]", "Harmless.\n"]);
  });

  test("deletes a PDF that the model reads as it is", async () => {
    const { chat, model } = converse(() => "ok", { install });
    await ask(chat, PDF);
    await chat.redact({ text: "tangerine" });
    await chat.userMessage("And?");
    expect(await lastFiles(model)).toEqual(["[redacted]"]);
  });

  test("fails if a document cannot be searched for now", async () => {
    const busy = () => Promise.reject(Object.assign(new Error("Busy."), { isTemporary: true }));
    const { chat } = converse(() => "ok", { install: using(busy) });
    await ask(chat, WORD);
    await expect(chat.redact({ text: "tangerine" })).rejects.toMatchObject({ code: "unavailable" });
  });
});

describe("a conversion is tried again in a later turn", () => {
  test.each([
    ["a temporary error", () => Promise.reject(Object.assign(new Error("Busy."), { isTemporary: true }))],
    ["a time-out", never],
  ])("after %s", async (_, fail) => {
    const convert = vi.fn(async () => text("Hello")).mockImplementationOnce(fail);
    const { chat, model } = converse(() => "ok", { install: using(convert), limits: { toolTimeoutMs: 300 } });
    expect((await ask(chat, WORD)).removed).toHaveLength(1);
    expect([(await chat.userMessage("And?")).removed, await lastFiles(model)]).toEqual([undefined, ["Hello"]]);
  });

  test("a day after a refusal", async () => {
    const convert = vi.fn(async () => text("Hello")).mockRejectedValueOnce(new Error("It is torn."));
    const { chat } = converse(() => "ok", { install: using(convert) });
    await ask(chat, WORD);
    expect((await chat.userMessage("And?")).removed).toHaveLength(1);
    vi.setSystemTime(Date.now() + 25 * 3_600_000);
    onTestFinished(() => void vi.useRealTimers());
    expect((await chat.userMessage("Now?")).removed).toBeUndefined();
  });

  test("once a deploy adds the bundle", async () => {
    let hasBundle = false;
    const { chat, model } = converse(() => "ok", { install: (agent) => hasBundle && install(agent) });
    await ask(chat, WORD);
    hasBundle = true;
    chat.restart();
    await chat.userMessage("And?");
    expect(await lastFiles(model)).toEqual(["The code is tangerine.\n"]);
  });
});

test("a file that kills the process fails no turn, hides no other file, and is tried ever less often", async () => {
  let crashes = 0;
  const convert = async ({ name }) => {
    if (name !== WORD.name) return text("Hello");
    crashes++;
    setTimeout(() => chat.restart());
    return never();
  };
  const { chat, model } = converse(() => "ok", { install: using(convert) });
  const replies = () => descsOf(chat.log(), "PostConversation").length;
  for (const turn of [1, 2, 3]) {
    await (turn === 1 ? ask(chat, WORD, PDF) : chat.userMessage("And?")).catch(() => {});
    await vi.waitFor(() => expect(replies()).toBe(turn), { timeout: 4_000 });
    expect(await lastFiles(model)).toEqual([expect.stringContaining("too much time or memory"), "Hello"]);
  }
  expect(crashes).toBe(4);
});

test("a fallback model gets the files in a form that it takes", async () => {
  const first = scriptedModel(() => {
    throw new ModelError("provider_error", "Down", { retryable: false });
  });
  const second = { ...scriptedModel(() => "ok"), fileTypes: [] };
  const { chat } = converse([], { install, model: fallbackModel([first, second]) });
  await ask(chat, PDF);
  await chat.userMessage("And?");
  expect([...(await lastFiles(first)), ...(await lastFiles(second))]).toEqual([
    expect.stringMatching(/^%PDF/),
    "## Page 1\n\nThe code is tangerine.\n",
  ]);
});

describe("inputGuardrail", () => {
  const guarded = (options) =>
    converse(() => "ok", { install: (agent) => [agent.use(inputGuardrail(options)), install(agent)] });

  test("blocks a document by its text, whatever type it claims", async () => {
    const { chat } = guarded({ block: [/tangerine/] });
    const url = `data:image/png;base64,${Buffer.from(WORD.data).toString("base64")}`;
    await expect(ask(chat, WORD)).rejects.toThrow("not allowed");
    await expect(chat.userMessage({ content: "Read", attachments: [{ mediaType: "image/png", url }] })).rejects.toThrow(
      "not allowed",
    );
  });

  test("replaces a document that needs redacting with its text, and keeps the others", async () => {
    const { chat, model } = guarded({ redact: [/tangerine/] });
    await ask(chat, WORD, { ...PDF, data: pdf(["Fine"]) }, { ...PDF, data: pdf([""]) });
    const pdfs = Array(2).fill(expect.stringMatching(/^%PDF/));
    expect(await lastFiles(model)).toEqual(["The code is [redacted].\n", ...pdfs]);
  });
});

test("a fork recognises a repeat of an upload that was made in its source", async () => {
  const { chat } = converse(() => "ok");
  await ask(chat, PDF);
  const fork = chat.conversation((await chat.fork({ id: "fork" })).id);
  expect(await fork.upload(PDF)).toEqual((await fork.state()).messages[0].attachments[0]);
});

describe("other requests than a reply's", () => {
  const HIDDEN = { mediaType: "text/plain", name: "hidden.txt", url: "data:text/plain,marmalade", forModel: false };

  test("a summary reads a pruned document's text, and no file that is not for its model", async () => {
    const writer = scriptedModel(() => "Summary");
    const { chat } = converse(() => "ok", {
      install,
      summarize: summarizeWith(writer),
      limits: { maxWindowFileBytes: 1 },
    });
    const heic = { mediaType: "", data: Buffer.from("\0\0\0\x18ftypheic\0\0\0\0mif1heic") };
    const attachments = [await chat.upload(WORD), await chat.upload(heic), HIDDEN];
    await chat.userMessage({ content: "Read", attachments });
    await chat.userMessage({
      content: "More",
      attachments: [await chat.upload({ mediaType: "text/plain", data: "Next" })],
    });
    for (let turn = 0; writer.requests.length === 0 && turn < 20; turn++)
      await chat.userMessage("word ".repeat(20_000));
    const sent = JSON.stringify(writer.requests[0].messages);
    expect(["tangerine", "marmalade", "base64"].filter((word) => sent.includes(word))).toEqual(["tangerine"]);
  });

  test("`context.complete` sends no file that has `forModel: false`", async () => {
    const side = scriptedModel(["ok"]);
    const peek = simple("peek", (context) =>
      context.complete(side, { messages: [[...context.history()].at(-1).message] }),
    );
    const { chat } = converse([calling("peek"), "ok"], { tools: [peek] });
    await chat.userMessage({ content: "Read", attachments: [HIDDEN] });
    expect(await lastFiles(side)).toEqual([expect.stringContaining("is not shown here")]);
  });
});

test("a sub-agent reads a document that its own tool attaches", async () => {
  const fetchPlan = simple("fetch_plan", (context) => context.attach(WORD).then(() => "attached"));
  const reader = scriptedModel([calling("fetch_plan"), "Read."]);
  const lead = scriptedModel([{ toolCalls: [{ name: "ask", arguments: { task: "Read the plan" } }] }, "Done."]);
  const chat = testConversation(({ agent: name }) => {
    if (!name) return new Agent({ model: lead, tools: [agentTool({ name: "ask", description: "", agent: "reader" })] });
    const agent = new Agent({ model: reader, tools: [fetchPlan] });
    install(agent);
    return agent;
  });
  expect(await chat.userMessage("Go")).toMatchObject({ reason: "completed", content: "Done." });
  expect(await lastFiles(reader)).toEqual([expect.stringContaining("tangerine")]);
});

test("a provider that refuses at random costs no second conversion, and the document comes back", async () => {
  let [random, isFlaky] = [28, true];
  const refusal = new ModelError("provider_rejected", "No.", { refused: true, reported: true });
  const reply = () => {
    random = (random * 48_271) % 2_147_483_647;
    return isFlaky && random % 10 < 4 ? refusal : "ok";
  };
  const { chat, model } = converse(reply, { install });
  const results = [await ask(chat, WORD)];
  for (let turn = 0; turn < 10; turn++) results.push(await chat.userMessage(`Turn ${turn}`));
  expect(descsOf(chat.log(), "StepRetried").length).toBeGreaterThan(0);
  isFlaky = false;
  for (let turn = 0; turn < 13; turn++) results.push(await chat.userMessage(`Later ${turn}`));
  expect(results.at(-1).removed).toBeUndefined();
  expect(await lastFiles(model)).toEqual([expect.stringContaining("tangerine")]);
  expect(descsOf(chat.log(), "FileConverted")).toHaveLength(1);
});

test("a turn after a document reads as few commits in a long history as in a short one", async () => {
  const { chat } = converse(() => "ok", { install });
  await ask(chat, WORD);
  const reads = vi.spyOn(MemoryJournal.prototype, "commitAt");
  onTestFinished(() => reads.mockRestore());
  const readsOfTurn = async () => {
    reads.mockClear();
    await chat.userMessage("Again");
    return reads.mock.calls.length;
  };
  await readsOfTurn();
  const short = await readsOfTurn();
  for (let turn = 0; turn < 150; turn++) await chat.userMessage(`Turn ${turn}`);
  expect(short).toBeGreaterThan(0);
  expect(await readsOfTurn()).toBeLessThanOrEqual(short);
});
