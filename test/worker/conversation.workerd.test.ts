import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { descsOf, typesOf } from "../support/events.ts";
import { chatAt } from "../support/http.ts";
import { API_KEY, AUTH, type Chat, type Harness, never, startHarness, until } from "./object/harness.ts";

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
});
afterAll(() => harness.close());

describe("conversation()", () => {
  const contents = async (chat: Chat) =>
    (await chat.verb("state")).messages.map(({ content }: { content: string }) => content);

  test("runs turns in the conversation that HTTP shows to the same owner", async () => {
    const chat = harness.open();
    const result = await chat.verb("userMessage", "Hello");
    expect(result).toMatchObject({ reason: "completed", content: "Done." });
    expect(await chat.verb("send", { id: "two", content: "Again" })).toEqual({ turn: "two" });
    expect(await chat.verb("result", "two")).toMatchObject({ turn: "two", reason: "completed" });

    expect(await chat.verb("result", result.turn)).toEqual(result);
    expect(await chat.verb("state")).toEqual(await chat.state());
    const other = chatAt(harness.worker.url, { ...AUTH, "x-user-id": "other" }, chat.id);
    expect((await other.state()).messages).toEqual([]);
  });

  test("steps and regenerates", async () => {
    const chat = harness.open();
    await chat.verb("userMessage", "Hello");
    expect(await chat.verb("step", { id: "more" })).toMatchObject({ turn: "more", reason: "completed" });
    expect(await contents(chat)).toEqual(["Hello", "Done.", "Done."]);

    await chat.verb("regenerate", { content: "Edited" });
    expect(await contents(chat)).toEqual(["Edited", "Done."]);
  });

  test("steers a running turn and leaves it a notice", async () => {
    const gate = Promise.withResolvers<void>();
    const chat = harness.open({ effect: () => gate.promise });
    const { turn } = await chat.verb("send", "use look");
    await until(() => chat.effects.length === 1);
    await chat.verb("notify", "The build failed");
    await chat.verb("steer", "Be brief");
    gate.resolve();
    await chat.verb("result", turn);

    expect(chat.requests).toHaveLength(2);
    expect(JSON.stringify(chat.requests[1]?.body.messages)).toMatch(/The build failed.*Be brief/);
  });

  test("answers as the owner, or as the user that it is given", async () => {
    const chat = harness.open();
    const [{ id }] = (await chat.verb("userMessage", "use refund")).pendingCalls;

    expect(await chat.verbAs({ id: "other" }, "answer", id, { approved: true })).toMatchObject({ thrown: "forbidden" });
    expect(await chat.verb("answer", id, { approved: true })).toMatchObject({ reason: "completed" });
    expect(descsOf(await chat.log(), "ToolCallAnswered")).toMatchObject([{ by: "owner" }]);
  });

  test("pages events, with the private ones on request, and reads and writes stores", async () => {
    const chat = harness.open();
    await chat.verb("setStore", "secret", "hidden");
    await chat.verb("userMessage", "Hello");
    expect(await chat.verb("getStore", "secret")).toBe("hidden");

    const first = await chat.verb("events", { limit: 2, private: true });
    const rest = await chat.verb("events", { after: first.cursor, private: true });
    expect([first.more, rest.more]).toEqual([true, false]);
    expect([...first.events, ...rest.events]).toEqual(await chat.log());
    expect(typesOf((await chat.verb("events")).events)).not.toContain("StoreChanged");
  });

  test("cancels and erases, and tells whoever waits", async () => {
    const chat = harness.open({ effect: never });
    const cancelled = chat.verb("userMessage", { id: "one", content: "use charge" });
    await until(() => chat.effects.length === 1);
    expect(await chat.verb("cancel")).toEqual({ cancelled: ["one"] });
    expect(await cancelled).toMatchObject({ reason: "cancelled" });

    const erased = chat.verb("userMessage", "use charge");
    await until(() => chat.effects.length === 2);
    await chat.verb("erase");
    // Which of the two depends on whether it had begun to wait.
    expect((await erased).thrown).toMatch(/^(gone|not_found)$/);
    expect(await chat.tables()).toEqual([]);
  });

  test("throws a refusal as a TurnlogError", async () => {
    const chat = harness.open();
    await chat.verb("send", { id: "one", content: "Hello" });

    expect(await chat.verb("send", { id: "one", content: "Other" })).toMatchObject({ thrown: "conflict" });
    expect(await chat.verb("send", { message: "Hello" })).toMatchObject({
      thrown: "invalid_request",
      message: expect.stringContaining("content"),
    });
  });
});

describe("an error from the object's stub", () => {
  const through = (faults: string, { id }: Chat) => chatAt(`${harness.worker.url}/faulty/${faults}`, AUTH, id);

  test.each(["dropped,dropped,dropped", "lost", "dropped,lost"])(
    "(%s) is met with a new stub, and a message without an id runs once",
    async (faults) => {
      const chat = harness.open();

      expect(await through(faults, chat).ask("use charge")).toMatchObject({ reason: "completed" });
      expect(chat.effects).toHaveLength(1);
      expect(descsOf(await chat.log(), "UserMessage")).toHaveLength(1);
    },
  );

  test.each(["overloaded", "fatal", "dropped,dropped,dropped,dropped"])(
    "(%s) ends in 503 with Retry-After, and its text stays in the log",
    async (faults) => {
      const chat = harness.open();
      const response = await through(faults, chat).post("Hello");

      expect([response.status, response.headers.get("retry-after")]).toEqual([503, "2"]);
      expect(await response.text()).not.toContain("stub fault");
      expect(await chat.tables()).toEqual([]);
      await until(() => harness.reports(`stub fault: ${faults.split(",")[0]}`).length > 0);
    },
  );

  test("is not retried where a second try could hit what came after the first", async () => {
    const chat = harness.open();
    const status = async (method: string, path: string, body?: unknown) =>
      (await through("lost", chat).request(method, path, body)).status;

    expect(await status("POST", "/cancel")).toBe(503);
    expect(await status("PUT", "/stores/notes", [])).toBe(503);
    expect(await status("DELETE", "")).toBe(503);
    expect(await status("POST", "/cancel", { turn: "one" })).toBe(200);
    expect(await status("GET", "")).toBe(200);
  });
});

describe("a mistake in set-up says what to change", () => {
  test.each([
    ["a missing binding", "/missing/chat/one", "add it under [durable_objects] in wrangler.toml"],
    ["a class without SQLite", "/without-sqlite/chat/one", "new_sqlite_classes"],
    ["no auth", "/without-auth", "createApp needs `auth`"],
    ["an object that was named by hand", "/by-hand", "through createApp or conversation()"],
  ])("%s", async (_, path, advice) => {
    const response = await fetch(harness.worker.url + path, { headers: AUTH });

    expect(response.status).toBe(500);
    expect(await response.json()).toEqual({
      error: { code: "misconfigured", message: expect.stringContaining(advice) },
    });
  });

  test("one Agent for two conversations", async () => {
    const [first, second] = [harness.open({ kind: "shared" }), harness.open({ kind: "shared" })];
    await first.ask("Hello");

    expect((await second.ask("Hello")).error).toEqual({
      code: "misconfigured",
      message: expect.stringContaining("createAgent must return a new Agent"),
    });
    expect((await first.state()).messages).toHaveLength(2);
  });
});

describe("a failed turn", () => {
  test.each(["a status", "its stream"])(
    "writes one log line, and the key is nowhere though the provider echoes it in %s",
    async (where) => {
      const chat = harness.open({
        model({ headers }, reply) {
          if (where === "its stream") reply.text("Half");
          const message = `Incorrect key:\n${headers.authorization}`;
          reply.fail(401, { error: { code: "invalid_api_key", type: "authentication_error", message } });
        },
      });
      const streamed = await (await chat.stream({ id: "one", content: "Hello" })).all();
      const log = await chat.log();
      await until(() => harness.reports(chat.id).length > 0);

      expect(chat.requests[0]?.headers.authorization).toContain(API_KEY);
      expect(harness.reports(chat.id)).toEqual([
        {
          event: "turnlog.turn_failed",
          owner: "owner",
          conversationId: chat.id,
          turn: "one",
          seq: log.at(-1)?.seq,
          code: "provider_auth",
          message: expect.any(String),
          cause: expect.stringContaining("Incorrect key"),
        },
      ]);
      const rows = await chat.probe("sql", "SELECT * FROM turnlog_log");
      const everything = [streamed, log, rows, await chat.verb("result", "one"), harness.worker.logs];
      expect(JSON.stringify(everything)).not.toContain(API_KEY);
    },
  );
});
