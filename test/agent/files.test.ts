import { Agent, inputGuardrail, ModelError, readBack, summarizeWith } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { MemoryJournal } from "../../src/kernel/log/journal.ts";
import { descsOf } from "../support/events.ts";
import { calling, converse, simple } from "./support.ts";

const bytes = (size: number, fill = 0xff) => new Uint8Array(size).fill(fill);
const inline = (data, mediaType = "image/png", name = "a") => ({
  mediaType,
  name,
  url: `data:${mediaType};base64,${Buffer.from(data).toString("base64")}`,
});
const sent = (model, at = -1) => model.requests.at(at).messages.flatMap(({ attachments = [] }) => attachments);
const words = (count: number) => "word ".repeat(count);

/** A conversation whose journal and files the test can reach. */
function opened(model, events = [], options = {}) {
  const [journal, files] = [new MemoryJournal(), new MemoryFiles()];
  if (events.length > 0) journal.append({ lastSeq: events.length, text: JSON.stringify(events), keys: new Map() });
  const loadAgent = (conversation) => attach(new Agent({ model, ...options }), conversation);
  const { conversation } = new InMemory({ owner: "o", conversationId: "c", loadAgent }, { journal, files });
  onTestFinished(() => conversation.close(new Error("Done")));
  return { chat: new Verbs(localLink(() => conversation)), conversation, files };
}

describe("a data: URL", () => {
  test("is seen by the hook, and then is a file: in no event, and whole for the model and for readers", async () => {
    const hook = vi.fn();
    const { chat, model } = converse(() => "ok", { install: (agent) => agent.onUserMessage(hook) });
    const photo = inline(bytes(300_000));
    const message = { id: "m", content: "see", attachments: [photo] };
    await chat.userMessage(message);
    chat.restart();
    await chat.userMessage(message);
    await chat.regenerate({ content: "see again" });
    const [file] = (await chat.state()).messages[0].attachments;
    expect(file).toEqual({
      mediaType: "image/png",
      name: "a",
      size: 300_000,
      url: expect.stringMatching(/^\/chat\/test\/files\/[\w-]+$/),
    });
    expect([hook.mock.calls[0][0].message.attachments, sent(model), model.requests.length]).toEqual([
      [photo],
      [photo],
      2,
    ]);
    expect(Buffer.from(await (await chat.readFile(file)).arrayBuffer()).equals(bytes(300_000))).toBe(true);
    expect([JSON.stringify(chat.log()).length < 10_000, descsOf(chat.log(), "FileStored").length]).toEqual([true, 1]);
  });

  test("that a hook refuses or drops is stored nowhere, and one that does not decode is named", async () => {
    const { chat } = converse(["ok"], {
      install: (agent) => agent.onUserMessage(({ message: { content } }) => ({ content })),
    });
    await chat.userMessage({ content: "see", attachments: [inline(bytes(9))] });
    expect(descsOf(chat.log(), "FileExpires")).toEqual([]);
    await expect(
      converse([]).chat.send({ content: "see", attachments: [{ ...inline([]), url: "data:;base64,*" }] }),
    ).rejects.toThrow('"a" has a data: URL');
  });
});

describe.each(["inline", "uploaded"])("a text file, %s", (how) => {
  const csv = "naïve,€\r\n1,2";
  async function read(data, mediaType, name = "list.csv") {
    const { chat, model } = converse(["ok"]);
    const file =
      how === "inline"
        ? inline(data, mediaType, name)
        : await chat.upload({
            mediaType,
            name,
            data: ReadableStream.from(Array.from(data, (byte) => Uint8Array.of(byte))),
          });
    await chat.userMessage({ content: "see", attachments: [file] });
    return sent(model)[0];
  }

  test.each(["", "application/vnd.ms-excel", "application/octet-stream", "application/x-sh", "video/mp2t"])(
    "typed %j is text",
    async (type) => {
      expect((await read(Buffer.from(csv), type)).mediaType).toBe("text/plain");
      expect((await read(Buffer.from(`\ufeff${csv}`, "utf16le"), type)).mediaType).toBe("text/plain");
    },
  );

  test.each(["text/csv", "application/vnd.ms-excel"])(
    "typed %s that does not decode is refused by name, unless it has a charset",
    async (type) => {
      const latin = Buffer.from("naïve", "latin1");
      await expect(read(latin, type)).rejects.toThrow('"list.csv" does not decode');
      expect((await read(latin, `${type}; charset=windows-1252`)).mediaType).toMatch(/^text\/.*windows-1252/);
    },
  );

  test("is not made of a real spreadsheet", async () => {
    const { url } = await read(Uint8Array.of(0xd0, 0xcf, 0x11, 0xe0, 0), "application/vnd.ms-excel", "a.xls");
    expect(decodeURIComponent(url)).toContain("cannot read files of the type application/vnd.ms-excel");
  });

  test("passes the guardrail, whatever its type, and what that redacts is not kept", async () => {
    const { chat } = converse(["ok"], {
      install: (agent) => agent.use(inputGuardrail({ block: [/attack/], redact: [/PIN\d/] })),
    });
    const file = (text) =>
      how === "inline" ? inline(text, "") : chat.upload({ mediaType: "", data: Buffer.from(text) });
    await expect(chat.send({ content: "see", attachments: [await file("attack")] })).rejects.toMatchObject({
      status: 422,
    });
    const secret = await file("PIN1");
    await chat.userMessage({ content: "see", attachments: [secret] });
    expect(await (await chat.readFile((await chat.state()).messages[0].attachments[0])).text()).toBe("[redacted]");
    if (how === "uploaded") await expect(chat.readFile(secret)).rejects.toMatchObject({ status: 404 });
  });
});

describe("an upload", () => {
  const photo = { mediaType: "image/png", name: "p.png", data: bytes(1_000) };

  test("is an attachment as it stands, also under a mounted path, whatever is claimed of it", async () => {
    const { chat } = converse(() => "ok");
    const file = await chat.upload(photo);
    await chat.userMessage({
      content: "see",
      attachments: [file, { url: `/api${file.url}`, mediaType: "text/plain", size: 1 }],
    });
    expect((await chat.state()).messages[0].attachments).toEqual([file, file]);
  });

  test("of another user, of another conversation or of an erased one is refused by name", async () => {
    const [{ chat }, { chat: other }] = [converse([]), converse([], { conversation: { conversationId: "other" } })];
    const erased = await chat.upload(photo);
    await chat.erase();
    const theirs = await chat.as({ id: "them" }).upload(photo);
    for (const file of [erased, theirs, await other.upload(photo)]) {
      await expect(chat.send({ content: "see", attachments: [file] })).rejects.toThrow('"p.png" is not one of yours');
      await expect(chat.as({ id: "me" }).readFile(file)).rejects.toMatchObject({ status: 404 });
    }
  });

  test("expires after a day unless a message uses it, and then no longer counts against the total", async () => {
    vi.useFakeTimers({ toFake: ["Date"] });
    onTestFinished(() => void vi.useRealTimers());
    const { chat } = converse(["ok"], { limits: { maxTotalFileBytes: 2_000, maxFileBytes: 1_000 } });
    const [used, unused] = [await chat.upload(photo), await chat.upload({ ...photo, name: "other.png" })];
    await expect(chat.upload(photo)).rejects.toThrow("maxTotalFileBytes");
    await chat.userMessage({ content: "see", attachments: [used] });
    vi.setSystemTime(Date.now() + 24 * 3_600_000);
    chat.restart();
    await expect(chat.send({ content: "see", attachments: [unused] })).rejects.toThrow("expired");
    await expect.poll(() => descsOf(chat.log(), "DeliverySettled")).toHaveLength(1);
    await expect(chat.readFile(unused)).rejects.toMatchObject({ status: 404 });
    const fork = chat.conversation((await chat.fork({ id: "fork" })).id);
    const inFork = { ...unused, url: unused.url.replace(chat.id, fork.id) };
    await expect(fork.send({ content: "see", attachments: [inFork] })).rejects.toThrow("expired");
    await expect(chat.upload({ ...photo, data: new Blob([bytes(1_001)]).stream() })).rejects.toThrow("maxFileBytes");
    expect([(await chat.readFile(used)).size, (await chat.upload(photo)).size]).toEqual([1_000, 1_000]);
  });

  test("that its store has lost leaves the window, and the turn goes on", async () => {
    const { chat, files } = opened(scriptedModel(() => "ok"));
    const attachments = await Promise.all(Array.from({ length: 6 }, () => chat.upload(photo)));
    await chat.userMessage({ content: "see", attachments });
    for (const { url } of attachments) await files.delete(url.split("/").at(-1));
    expect(await chat.userMessage("more")).toMatchObject({
      reason: "completed",
      removed: Array(6).fill({ name: "p.png", cause: "file_lost" }),
    });
  });
});

test("over the bytes of one request old files go, the newest stay, and no text goes", async () => {
  const { chat, model } = converse(() => "ok", { limits: { maxWindowFileBytes: 9_000, maxMessageFileBytes: 12_500 } });
  for (let turn = 0; turn < 20; turn++) await chat.userMessage(`turn ${turn}`);
  const photos = (count, name) => Array.from({ length: count }, () => inline(bytes(3_000), "image/png", name));
  for (const [count, name] of [
    [2, "old"],
    [4, "new"],
  ])
    await chat.userMessage({ content: name, attachments: photos(count, name) });
  await chat.userMessage("thanks");
  expect([model.requests.at(-1).messages.length, sent(model).map(({ name }) => name)]).toEqual([
    45,
    Array(4).fill("new"),
  ]);
  await expect(chat.send({ content: "more", attachments: photos(5) })).rejects.toThrow("maxMessageFileBytes");
});

test("files that stand in a format 1 log are read as stored ones, and are in neither the state nor the snapshot", async () => {
  const attachments = [
    inline(bytes(200_001)),
    { mediaType: "text/plain", url: "data:text/plain;charset=utf-16le,h%00i%00" },
  ];
  const payload = { content: "see", attachments, messageId: "m" };
  const usage = { inputTokens: 1, outputTokens: 1 };
  const descs = [
    { type: "MessageQueued", kind: "turn", ...payload },
    { type: "MessageUnqueued", messageId: "m" },
    { type: "UserMessage", content: "", messageId: "m" },
    { type: "PreConversation", trigger: "message" },
    { type: "PostConversation", reason: "stopped", usage },
  ];
  const model = scriptedModel(() => "ok");
  const { chat, conversation } = opened(
    model,
    descs.map((desc, index) => ({
      seq: index + 1,
      id: `e${index}`,
      created: 1,
      turn: "m",
      desc,
      payloadAt: index === 2 ? 1 : undefined,
    })),
  );
  const files = (await chat.state()).messages[0].attachments;
  expect(files).toMatchObject([
    { url: "/chat/c/files/1.0", size: 200_001 },
    { mediaType: "text/plain;charset=utf-16le", size: 4 },
  ]);
  expect((await chat.readFile(files[0])).size).toBe(200_001);
  await chat.regenerate({ content: "again" });
  expect(sent(model)[0].url).toBe(attachments[0].url);
  expect(JSON.stringify([conversation.log.state, await chat.readEvents()]).length).toBeLessThan(20_000);
});

describe("a tool's file", () => {
  test.each([bytes(3), new Blob([bytes(3)]), "////", "data:image/png;base64,////"])(
    "given as %o reaches the model and the client, unawaited",
    async (data) => {
      const { chat, model } = converse([calling("shoot"), "ok"], {
        tools: [simple("shoot", (context) => context.attach({ mediaType: "image/png", data }) && "done")],
      });
      await chat.userMessage("go");
      expect([sent(model)[0].url, (await chat.state()).messages[2]]).toMatchObject([
        "data:image/png;base64,////",
        { result: "done", attachments: [{ size: 3 }] },
      ]);
    },
  );

  test("that is refused leaves the result standing, and the model is told", async () => {
    const shoot = simple("shoot", (context) => context.attach({ mediaType: "image/png", data: bytes(9) }) && "done");
    const { chat, model } = converse([calling("shoot"), "ok"], { tools: [shoot], limits: { maxFileBytes: 8 } });
    await chat.userMessage("go");
    expect(model.requests[1].messages.at(-1).content).toMatch(/^done\n\[Not attached.*maxFileBytes/);
  });

  test("comes with an answer too", async () => {
    const { chat, model } = converse([calling("camera"), "ok"], { tools: [simple("camera", "dynamic")] });
    const [{ id }] = (await chat.userMessage("go")).pendingCalls;
    await chat.answer(id, { result: "", attachments: [inline(bytes(3))] });
    expect([sent(model)[0].url, JSON.stringify(chat.log()).includes("data:")]).toEqual([
      "data:image/png;base64,////",
      false,
    ]);
  });
});

describe("readBack", () => {
  const call = (name, given) => ({ toolCalls: [{ name, arguments: given }] });
  const last = ({ messages }) => messages.findLast(({ role }) => role === "tool").content;
  const readHit = (request) => {
    const [, id, offset = 0] = /id ([\d.]+):(?:.*?offset (\d+))?/.exec(last(request));
    return call("read_back", { id, offset });
  };
  const long = `${words(30_000)}the code is (4711) ${words(30_000)}`;
  const install = (agent) => agent.use(readBack());

  test.each([{}, { render: (result) => `Rendered: ${result}` }])(
    "finds and reads what was cut from a result: %o",
    async (options) => {
      const { chat } = converse(
        [
          calling("dump"),
          call("search_back", { query: "CODE is (" }),
          readHit,
          (request) => last(request).slice(0, 60),
        ],
        { tools: [simple("dump", () => long, options)], install },
      );
      expect((await chat.userMessage("go")).content).toMatch(/ of 3000\d\d\]\ncode is \(4711\)/);
    },
  );

  test("shows nothing that `render` keeps from the model", async () => {
    const dump = simple("dump", () => ({ secret: "4711" }), { render: () => "Done." });
    const { chat } = converse([calling("dump"), call("search_back", { query: "4711" }), last], {
      tools: [dump],
      install,
    });
    expect((await chat.userMessage("go")).content).toBe("Nothing was found.");
  });

  test("brings back a pruned photo", async () => {
    const { chat, model } = converse(["ok", "ok", call("search_back", { id: "5.1" }), readHit, "ok"], {
      install,
      limits: { maxWindowFileBytes: 150 },
    });
    for (const name of ["old", "new"])
      await chat.userMessage({ content: name, attachments: [inline(bytes(99), "image/png", name)] });
    await chat.userMessage("and the first?");
    expect([sent(model, 2), sent(model)].map((files) => files.map(({ name }) => name))).toEqual([["new"], ["old"]]);
  });

  test("reads no more than a small window keeps, and not the same part for ever", async () => {
    const again = call("read_back", { id: "12" });
    const model = scriptedModel([calling("dump"), again, again, again, "ok"], { contextWindow: 2_000 });
    const { chat } = converse([], { model, tools: [simple("dump", () => long)], install });
    await chat.userMessage("go");
    expect(model.requests.slice(2).map(last)).toEqual([
      ...[1, 2].map(() => expect.stringMatching(/^\[id \d+ from 0 to 480 of \d+\]\n(word ){96}$/)),
      expect.stringContaining("twice"),
    ]);
  });
});

test("summarizeWith reads text files, shows photos, and goes without them where they are refused", async () => {
  const writer = scriptedModel(({ messages }) =>
    messages[1].attachments ? new ModelError("provider_rejected", "Text only") : "In short.",
  );
  const { chat } = converse([], {
    model: scriptedModel(() => "ok", { contextWindow: 4_000 }),
    summarize: summarizeWith(writer),
  });
  await chat.userMessage({
    content: "see",
    attachments: [inline(bytes(3), "image/png", "p.png"), inline("THE TEXT", "text/plain")],
  });
  while (writer.requests.length === 0) await chat.userMessage(words(500));
  expect(
    writer.requests.map(({ messages }) => [
      messages[1].attachments?.length,
      /p\.png[\s\S]*THE TEXT/.test(messages[1].content),
    ]),
  ).toEqual([
    [1, true],
    [undefined, true],
  ]);
  expect(descsOf(chat.log(), "ContextPruned").at(-1).summary).toBe("In short.");
});

test("large results and stores leave a page its whole turn, and stay out of the snapshot", async () => {
  const big = { name: "big", initial: "" };
  const dump = simple("dump", (context) => context.getStore(big).set("s".repeat(900_000)) ?? "r".repeat(5e6), {
    render: () => "Dumped.",
  });
  const { chat, conversation } = opened(scriptedModel(["ok", calling(...Array(5).fill("dump")), "ok"]), [], {
    tools: [dump],
    stores: [big],
  });
  for (const content of ["before", "go"]) await chat.userMessage(content);
  const { messages, before } = await chat.state();
  expect(messages.map(({ role, cut }) => (cut ? "cut" : role)).join(" ")).toBe(
    "user assistant cut cut tool tool tool assistant",
  );
  expect((await chat.state({ before })).messages).toHaveLength(2);
  expect(conversation.log.journal.snapshot().text.length).toBeLessThan(10_000);
});

test("image/jpg is taken for image/jpeg", async () => {
  const { chat, model } = converse(() => "ok");
  const uploaded = await chat.upload({ mediaType: "Image/JPG", data: bytes(9) });
  await chat.userMessage({ content: "see", attachments: [uploaded, inline(bytes(9), "image/jpg")] });
  expect(sent(model).map(({ url }) => url.split(";")[0])).toEqual(Array(2).fill("data:image/jpeg"));
});

test("a text file is given back under the charset that its byte order mark names", async () => {
  const { chat } = converse([]);
  const typeOf = async (data, mediaType) => (await chat.readFile(await chat.upload({ mediaType, data }))).type;
  const marked = Buffer.from("\ufeffitem,price", "utf16le");
  for (const stated of ["text/csv", "text/csv; charset=utf-8"])
    expect(await typeOf(marked, stated)).toBe("text/csv;charset=utf-16le");
  expect(await typeOf(Buffer.from("\ufeffitem"), "text/csv; charset=windows-1252")).toBe("text/csv;charset=utf-8");
  expect(await typeOf(Buffer.from("item,price"), "text/csv")).toBe("text/csv");
});
