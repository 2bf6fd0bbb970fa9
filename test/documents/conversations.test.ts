import { Agent, readBack } from "turnlog";
import { documents } from "turnlog/documents";
import { replay, scriptedModel } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import { definitionOf } from "../../src/agent/agent.ts";
import { addFileConverter } from "../../src/features/files/converters.ts";
import { calling, converse, converseOverHttp, gate, simple } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";
import { docx, paragraph, pdf } from "./files.ts";

const binary = (text: string) => Buffer.from(text, "latin1");
const jpeg = (width: number, height: number) =>
  Buffer.concat([
    binary("\xff\xd8\xff\xe0\0\x04..\xff\xc0\0\x11\x08"),
    Uint8Array.of(height >> 8, height, width >> 8, width),
    new Uint8Array(32),
  ]);
const HEIC = binary("\0\0\0\x18ftypheic\0\0\0\0mif1heic");
const WORD = { mediaType: "", name: "plan.docx", data: docx(paragraph("The code is tangerine.")) };
const CSV = { mediaType: "text/csv", name: "big.csv", data: `${"north,12\n".repeat(100_000)}needle,7\n` };
const install = (agent) => agent.use(documents());

/** The contents of the files in a request. */
const filesIn = ({ messages }) =>
  Promise.all(
    messages.flatMap(({ attachments = [] }) => attachments).map(async ({ url }) => (await fetch(url)).text()),
  );
const lastFiles = (model) => filesIn(model.requests.at(-1));
const ask = async (chat, file, fields = {}) =>
  chat.userMessage({ id: "m", content: "Read", attachments: [{ ...(await chat.upload(file)), ...fields }] });

test.each([
  ["image/png", binary("RIFF\0\0\0\0WEBPVP8 "), "image/webp"],
  ["application/pdf", jpeg(1, 1), "image/jpeg"],
  ["", pdf([""]), "application/pdf"],
  ["text/plain", HEIC, "image/heic"],
  ["application/zip", WORD.data, "application/vnd.openxmlformats-officedocument.wordprocessingml.document"],
  [
    "",
    binary(`${"PK\x03\x04".padEnd(30, "\0")}mimetypeapplication/vnd.oasis.opendocument.textPK`),
    "application/vnd.oasis.opendocument.text",
  ],
  ["text/plain", binary("GIF89a is a format"), "text/plain"],
])("a file that is sent as %j has the type of its bytes (%#)", async (mediaType, data, expected) => {
  expect((await converse([]).chat.upload({ mediaType, data })).mediaType).toBe(expected);
});

test("a text file with a NUL is said not to be text", async () => {
  await expect(converse([]).chat.upload({ mediaType: "text/plain", data: "a\0b" })).rejects.toThrow("is not text");
});

test("the same bytes under the same name have one url, so a delivery can be repeated", async () => {
  const { chat, model } = converse(["ok"]);
  const file = { mediaType: "text/plain", name: "a", data: "one" };
  const others = [await chat.upload({ ...file, data: "two" }), await chat.upload({ ...file, name: "b" })];
  const first = await ask(chat, file);
  chat.restart();
  expect([await ask(chat, file), model.requests.length]).toEqual([first, 1]);
  const atOnce = await Promise.all([1, 2].map(() => chat.upload({ ...file, data: "six" })));
  expect(new Set([...others, await chat.upload(file), ...atOnce].map(({ url }) => url)).size).toBe(4);
});

test.each([
  ["HEIC", HEIC, "image/heic"],
  ["a 48 MP photo", jpeg(8064, 6048), "8064 by 6048"],
  ["a locked PDF", pdf(["a"], { trailer: "/Encrypt 9 0 R" }), "password"],
  ["half a PDF", pdf(["a"]).subarray(0, 300), "incomplete"],
  ["half a JPEG", Buffer.concat([jpeg(9, 9), binary("\xff\xda....")]), "incomplete"],
  ["half a WebP", binary("RIFF\0\x10\0\0WEBPVP8 ".padEnd(64, "\0")), "incomplete"],
  ["half a PNG", binary("\x89PNG\r\n\x1a\n\0\0\0\x04IDAT"), "incomplete"],
  [".docx with no bundle", WORD.data, "wordprocessingml"],
])("%s is named with the reason, on every turn, at one request each", async (_, data, reason) => {
  const { chat, provider } = await converseOverHttp((_request, reply) => {
    reply.text("ok");
    reply.finish();
  });
  const removed = [
    { id: "m", part: "file", name: "f", cause: "file_unreadable", reason: expect.stringContaining(reason) },
  ];
  expect(await ask(chat, { mediaType: "", name: "f", data })).toMatchObject({ reason: "completed", removed });
  expect((await chat.userMessage("And?")).removed).toEqual(removed);
  const bodies = provider.requests.map(({ body }) => JSON.stringify(body));
  expect(bodies.map((body) => [body.includes(reason), body.includes("base64")])).toEqual(Array(2).fill([true, false]));
});

test.each(["image/png", "application/pdf"])(
  "an error page that is sent as %s is named, and not sent",
  async (mediaType) => {
    const { chat, model } = converse(["ok"]);
    const { removed } = await ask(chat, { mediaType, name: "f", data: binary("<!DOCTYPE html><h1>Not found</h1>") });
    expect(removed).toMatchObject([{ cause: "file_unreadable", reason: expect.stringContaining("not what its name") }]);
    expect(await lastFiles(model)).toEqual([expect.stringContaining("not readable")]);
  },
);

test("a JPEG with a video after its end, as phones save it, is whole", async () => {
  const { chat } = converse(["ok"]);
  const data = Buffer.concat([jpeg(9, 9), binary("\xff\xda....\xff\xd9"), Buffer.alloc(100_000, "\xff\xda", "latin1")]);
  expect((await ask(chat, { mediaType: "image/jpeg", data })).removed).toBeUndefined();
});

test("`forModel: false` keeps a file from the model, and tools and clients get it", async () => {
  const copy = simple("copy", async (context) => {
    const [file] = context.files();
    await context.attach({
      mediaType: "text/csv",
      name: "out.csv",
      data: await context.readFile(file),
      forModel: false,
    });
    return context.turn.message.attachments[0].url === file.url;
  });
  const list = simple("list", (context) => [...context.files()].map(({ name }) => name));
  const { chat, model } = converse([calling("copy"), calling("list"), "ok"], { tools: [copy, list] });
  const { attachments, removed } = await ask(chat, CSV, { forModel: false });
  expect([await (await chat.readFile(attachments[0])).text(), removed]).toEqual([CSV.data, undefined]);
  expect(await lastFiles(model)).toEqual(Array(2).fill(expect.stringMatching(/^\[.*text\/csv, 900009 bytes.*\]$/)));
  expect(descsOf(chat.log(), "PostToolCall").map(({ result }) => result)).toEqual([true, ["out.csv", "big.csv"]]);
});

test("the model gets the start of a long text, keeps the history, and can search the rest", async () => {
  const search = { toolCalls: [{ name: "search_back", arguments: { query: "needle" } }] };
  const { chat, model } = converse(["Hello", search, "ok"], { install: (agent) => agent.use(readBack()) });
  await chat.userMessage("Hi");
  expect((await ask(chat, CSV)).removed).toMatchObject([{ name: "big.csv", cause: "file_too_long" }]);
  expect(await lastFiles(model)).toEqual([expect.stringMatching(/^\[This is only .* 900009 bytes.\]\nnorth,12\n/)]);
  expect(JSON.stringify(model.requests.at(-1).messages)).toMatch(/Hello.*needle,7/);
});

test("a long text costs no summary", async () => {
  const summarize = vi.fn(() => "Summary");
  const { chat } = converse(() => "ok", { summarize });
  await chat.userMessage("Hi");
  await ask(chat, CSV);
  expect([summarize.mock.calls.length, descsOf(chat.log(), "TokenCounted").length]).toEqual([0, 2]);
});

describe("a document", () => {
  test("is converted once, for the model alone, through restarts and forks", async () => {
    const { chat, model } = converse(() => "ok", { install });
    expect((await ask(chat, WORD)).removed).toBeUndefined();
    const [first] = model.requests;
    chat.restart();
    await chat.userMessage("And?");
    const fork = chat.conversation((await chat.fork({ id: "fork" })).id);
    await fork.userMessage("More?");
    expect(await Promise.all(model.requests.map(filesIn))).toEqual(Array(3).fill(["The code is tangerine.\n"]));
    expect(model.requests[1].messages[0]).toEqual(first.messages[0]);
    expect([chat, fork].map((one) => descsOf(one.log(), "FileConverted").length)).toEqual([1, 1]);
    const [original] = (await fork.state()).messages[0].attachments;
    expect(await (await fork.readFile(original)).bytes()).toEqual(new Uint8Array(WORD.data));
    const past = await chat.readRequest(chat.log().findLast(({ desc }) => desc.type === "AssistantMessage").seq);
    expect(past).toMatchObject({ changed: null, messages: { 0: { attachments: [{ mediaType: "text/plain" }] } } });
  });

  test("is replayed with no divergence", async () => {
    const { chat } = converse(() => "ok", { install });
    await ask(chat, WORD);
    await chat.userMessage("And?");
    expect((await replay(chat.log(), (model) => new Agent({ model }))).divergences).toEqual([]);
  });

  test("is searched by readBack", async () => {
    const search = { toolCalls: [{ name: "search_back", arguments: { query: "tangerine" } }] };
    const { chat } = converse([search, "ok"], { install: (agent) => [install(agent), agent.use(readBack())] });
    await ask(chat, WORD);
    expect(descsOf(chat.log(), "PostToolCall")[0].result).toContain("at offset 12");
  });

  test("that is a PDF is text only for a model that cannot take it", async () => {
    const models = [scriptedModel(["ok"]), { ...scriptedModel(["ok"]), fileTypes: [] }];
    const { chat } = converse([], { install, model: ({ turn }) => models[turn.message.id === "m" ? 0 : 1] });
    await ask(chat, { mediaType: "", data: pdf(["Hello"]) });
    await chat.userMessage("And?");
    expect((await Promise.all(models.map(lastFiles))).flat()).toEqual([
      expect.stringMatching(/^%PDF/),
      "## Page 1\n\nHello\n",
    ]);
  });

  test.each([{ text: "tangerine" }, { messageId: "m" }])("is deleted with its conversion by %j", async (input) => {
    const { chat, model } = converse(() => "ok", { install });
    await ask(chat, WORD);
    const stored = descsOf(chat.log(), "FileStored").map(({ fileId }) => ({ url: `/chat/test/files/${fileId}` }));
    await chat.redact(input);
    await chat.userMessage("And?");
    expect(`${await lastFiles(model)}`).not.toContain("tangerine");
    expect(await Promise.all(stored.map((file) => chat.readFile(file).catch(({ status }) => status)))).toEqual([
      404, 404,
    ]);
  });
});

describe("a converter", () => {
  const using = (convert) => (agent) =>
    addFileConverter(definitionOf(agent), { name: "test", takes: () => true, convert });

  test("that fails halfway leaves no file, gives its reason, and is not asked again", async () => {
    async function* data() {
      yield "Half";
      throw new Error("It is torn.");
    }
    const convert = vi.fn(async () => ({ mediaType: "text/plain", data: data() }));
    const { chat } = converse(() => "ok", { install: using(convert) });
    await ask(chat, WORD);
    chat.restart();
    expect((await chat.userMessage("And?")).removed).toMatchObject([{ reason: "It is torn." }]);
    expect([convert.mock.calls.length, descsOf(chat.log(), "FileStored").length]).toEqual([1, 1]);
  });

  test("is aborted by a cancel, and runs again in the next turn", async () => {
    const held = gate();
    const convert = vi.fn().mockImplementationOnce(held.pass).mockResolvedValue(undefined);
    const { chat } = converse(["ok"], { install: using(convert) });
    const result = ask(chat, { mediaType: "", data: jpeg(1, 1) });
    await held.reached;
    await chat.cancel();
    expect([(await result).reason, convert.mock.calls[0][1].signal.aborted]).toEqual(["cancelled", true]);
    expect([(await chat.userMessage("And?")).removed, convert.mock.calls.length]).toEqual([undefined, 2]);
  });
});
