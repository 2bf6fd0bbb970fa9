// A message or an import that is not taken in leaves nothing behind, so its sender can send it again.
import { Agent, inputGuardrail, TurnlogError } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { descsOf } from "../support/events.ts";
import { calling, converse, gate, never, simple } from "./support.ts";

describe("when onUserMessage fails", () => {
  const failures = [
    ["throws", () => Promise.reject(new Error("PRIVATE")), "internal"],
    ["times out", () => never, "timeout"],
    ["throws a TurnlogError", () => Promise.reject(new TurnlogError("unavailable", "Later.")), "unavailable"],
  ];
  const commands = {
    send: (chat) => chat.userMessage({ id: "m", content: "bad" }),
    steer: async (chat) => chat.result((await chat.steer({ id: "m", content: "bad" })).turn),
    edit: (chat) => chat.regenerate({ id: "m", content: "bad" }),
  };

  test.each(failures.flatMap((failure) => Object.keys(commands).map((name) => [name, ...failure])))(
    "a %s whose hook %s is refused, and works again under the same id",
    async (name, _, fail, code) => {
      const hook = vi.fn().mockReturnValueOnce(undefined).mockImplementationOnce(fail);
      const { chat, model } = converse(() => "ok", {
        limits: { admissionTimeoutMs: 50 },
        install: (agent) => agent.onUserMessage(hook),
      });
      await chat.userMessage("first");
      const before = chat.log();
      await expect(commands[name](chat)).rejects.toMatchObject({
        code,
        message: expect.not.stringContaining("PRIVATE"),
      });
      expect(chat.log()).toEqual(before);
      expect(await commands[name](chat)).toMatchObject({ turn: "m", reason: "completed" });
      expect(model.requests.at(-1).messages.at(-1).content).toBe("bad");
    },
  );

  test("because the cap refuses a guardrail's request, the sender gets 429", async () => {
    let isSpent = true;
    const judge = scriptedModel(() => "fine");
    const check = async ({ content }, context) =>
      void (await context.complete(judge, { messages: [{ role: "user", content }] }));
    const { chat } = converse(() => "ok", {
      install(agent) {
        agent.use(inputGuardrail({ check }));
        agent.onBeforeRequest(() => (isSpent ? { refuse: "The budget is spent." } : undefined));
      },
    });
    const message = { id: "m", content: "A long letter" };
    await expect(chat.send(message)).rejects.toMatchObject({ status: 429, message: "The budget is spent." });
    isSpent = false;
    expect(await chat.userMessage(message)).toMatchObject({ reason: "completed" });
  });

  test("context.schedule rejects, so the model does not hear that the reminder is set", async () => {
    const remind = simple("remind", (context) => context.schedule({ content: "bad", at: Date.now() + 60_000 }));
    const { chat } = converse([calling("remind"), "ok"], {
      tools: [remind],
      install: (agent) =>
        agent.onUserMessage(({ message }) => (message.content === "bad" ? Promise.reject(new Error("No")) : undefined)),
    });
    await chat.userMessage("go");
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([{ code: "failed" }]);
    expect(descsOf(chat.log(), "MessageQueued")).toHaveLength(1);
  });
});

test("a message that createAgent fails on is refused, and works again under the same id", async () => {
  const createAgent = vi.fn(() => new Agent({ model: scriptedModel(["ok"]) })).mockRejectedValueOnce(new Error("No"));
  const chat = testConversation(createAgent);
  onTestFinished(() => chat.close());
  await expect(chat.send({ id: "m", content: "Hi" })).rejects.toMatchObject({ status: 500 });
  expect(chat.log()).toEqual([]);
  expect(await chat.userMessage({ id: "m", content: "Hi" })).toMatchObject({ content: "ok" });
});

describe("inline files", () => {
  const file = (text: string) => ({ mediaType: "text/plain", url: `data:text/plain,${text}` });
  const history = (count: number) =>
    Array.from({ length: count }, (_, n) => ({ role: "user", content: `${n}`, attachments: [file(`file${n}`)] }));
  const upload = (chat) => chat.upload({ mediaType: "text/plain", data: "upload" });

  /** The stored files that can still be read, once what is due has been done. */
  async function readable(chat) {
    await chat.advanceTime();
    const urls = descsOf(chat.log(), "FileStored").map(({ fileId }) => `/chat/test/files/${fileId}`);
    const reads = await Promise.allSettled(urls.map((url) => chat.readFile({ url })));
    return reads.filter(({ status }) => status === "fulfilled").length;
  }

  test("of an import may be more than MAX_UNUSED_FILES, and are kept", async () => {
    const { chat } = converse([]);
    await chat.append(history(201));
    await chat.advanceTime(2 * 86_400_000);
    expect(await readable(chat)).toBe(201);
  });

  test("of an import that is refused half way are deleted, and block no upload", async () => {
    const { chat } = converse([], { limits: { maxFileBytes: 10 } });
    const tooLarge = { role: "user", content: "x", attachments: [file("far-too-many-bytes")] };
    await expect(chat.append([...history(200), tooLarge])).rejects.toMatchObject({ status: 413 });
    await upload(chat);
    await vi.waitFor(async () => expect(await readable(chat)).toBe(1), 20_000);
  });

  test("of an import that names a missing upload are never stored", async () => {
    const { chat } = converse([]);
    const missing = { role: "user", content: "x", attachments: [{ mediaType: "", url: "/chat/test/files/none" }] };
    await expect(chat.append([...history(2), missing])).rejects.toMatchObject({ status: 404 });
    expect(chat.log()).toEqual([]);
  });

  test("of a refused message are deleted, and its uploads stay", async () => {
    const { chat } = converse(() => "ok", { limits: { maxFileBytes: 10 } });
    const uploaded = await upload(chat);
    const attachments = [
      uploaded,
      file("small"),
      { mediaType: "image/png", url: `data:image/png;base64,${"A".repeat(40)}` },
    ];
    await expect(chat.send({ content: "Look", attachments })).rejects.toMatchObject({ status: 413 });
    expect(await readable(chat)).toBe(1);
    expect(await chat.userMessage({ content: "Look", attachments: [uploaded] })).toMatchObject({ content: "ok" });
  });

  test("of a message that is refused after they were stored are deleted", async () => {
    const place = gate();
    const { chat } = converse([], {
      install: (agent) => agent.onUserMessage(() => place.pass()),
    });
    const sending = chat.send({ id: "m", content: "Look", attachments: [file("small")] });
    await place.reached;
    await chat.notify("This takes the id.", "m");
    place.open();
    await expect(sending).rejects.toMatchObject({ status: 409 });
    expect([await readable(chat), descsOf(chat.log(), "FileStored").length]).toEqual([0, 1]);
  });

  test("of a message that a tool schedules are kept", async () => {
    const message = { content: "Later", attachments: [file("small")], at: Date.now() + 3 * 86_400_000 };
    const { chat } = converse([calling("remind"), "ok"], {
      tools: [simple("remind", (context) => context.schedule(message))],
    });
    await chat.userMessage("go");
    await chat.advanceTime(2 * 86_400_000);
    expect(await readable(chat)).toBe(1);
  });
});
