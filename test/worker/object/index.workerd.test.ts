// The owner's index: conversations that are older than it, the cost of paging, and exports that are continued.
import { once } from "node:events";
import { get } from "node:http";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { chatAt } from "../../support/http.ts";
import { sized } from "../../support/long.ts";
import { startWorker } from "../../support/workerd.ts";
import { until } from "./harness.ts";

let worker: Awaited<ReturnType<typeof startWorker>>;
const post = async (path: string, body: unknown) =>
  (await fetch(worker.url + path, { method: "POST", body: JSON.stringify(body) })).json();
const configure = (settings: object) => post("/settings", settings);

beforeAll(async () => {
  worker = await startWorker({
    entry: "test/worker/object/index-worker.ts",
    objects: { CONVERSATION: "Conversation", INDEX: "Index" },
  });
});
afterEach(() => configure({ hasIndex: true, index: "" }));
afterAll(() => worker.close());

function newOwner() {
  const name = crypto.randomUUID();
  const headers = { "Test-Owner": name };
  const json = async (path: string, method = "GET") => (await fetch(worker.url + path, { method, headers })).json();
  return {
    headers,
    json,
    chat: (id: string) => chatAt(worker.url, headers, id),
    index: (method: string, ...args: unknown[]) => post("/object", ["INDEX", name, method, ...args]),
    reset: (id: string) => post("/object", ["CONVERSATION", JSON.stringify([name, id]), "reset"]),
    titles: async () => (await json("/chat")).conversations.map(({ title }) => title),
  };
}

describe("a conversation that is older than the index", () => {
  async function older(use = (chat) => chat.ask("First words").then(() => chat.ask("Later words"))) {
    const owner = newOwner();
    const chat = owner.chat("old");
    await configure({ hasIndex: false });
    await use(chat);
    await configure({ hasIndex: true });
    await owner.reset("old");
    return { owner, chat };
  }

  test.each([
    ["a message", (chat) => chat.ask("More")],
    ["a notice", (chat) => chat.json("POST", "/events", { type: "Diagnostics", content: "Private" })],
    ["a pause", (chat) => chat.json("POST", "/pause", {})],
    ["an import", (chat) => chat.json("POST", "/messages", { messages: [{ role: "user", content: "Imported" }] })],
    ["an answer made again", (chat) => chat.json("POST", "/regenerate", {})],
  ])("is listed by %s, under its first message, and then exported and erased with the rest", async (_, write) => {
    const { owner, chat } = await older();
    await chat.state();
    expect(await owner.titles()).toEqual([]);
    await write(chat);
    await expect.poll(owner.titles).toEqual(["First words"]);
    expect(await (await fetch(`${worker.url}/export`, owner)).text()).toContain("Later words");
    expect(await owner.json("/chat", "DELETE")).toEqual({ erased: 1, more: false });
    expect([await chat.log(), await owner.titles()]).toEqual([[], []]);
  });

  test("keeps the title that it was given", async () => {
    const title = "A long title. ".repeat(10).trim();
    const { owner, chat } = await older((old) => old.ask("Hi").then(() => old.json("PUT", "/title", { title })));
    await chat.ask("More");
    await expect.poll(owner.titles).toEqual([title]);
  });

  test("can be renamed", async () => {
    const { owner, chat } = await older();
    expect(await chat.json("PATCH", "", { title: "Renamed" })).toMatchObject({ id: "old", title: "Renamed" });
    expect(await owner.titles()).toEqual(["Renamed"]);
  });

  test("goes on while the index is down, and is listed by the write after that", async () => {
    const { owner, chat } = await older();
    await configure({ index: "down" });
    expect(await chat.ask("More")).toMatchObject({ reason: "completed" });
    await configure({ index: "" });
    await chat.ask("Again");
    await expect.poll(owner.titles).toEqual(["First words"]);
  });

  test("is not listed if it is erased while the index answers", async () => {
    const { owner, chat } = await older();
    await configure({ index: "slow" });
    await chat.ask("More");
    const stream = await chat.follow();
    const erased = chat.json("DELETE");
    await stream.all();
    await configure({ index: "" });
    expect(await erased).toEqual({ erased: true });
    await chat.state();
    expect(await owner.titles()).toEqual([]);
  });

  test("costs one that is listed a look-up for each wake, and no row written", async () => {
    const owner = newOwner();
    const chat = owner.chat("listed");
    // Activity in a later minute would be written.
    await until(() => Date.now() % 60_000 < 45_000);
    await chat.ask("One");
    await chat.ask("Two");
    expect(await owner.index("used")).toMatchObject({ updates: 0 });
    await owner.reset("listed");
    await chat.ask("Three");
    await chat.ask("Four");
    expect(await owner.index("used")).toEqual({ updates: 1, read: 1, written: 0 });
  });
});

describe("paging by activity", () => {
  async function pageThrough(owner) {
    const entries = [];
    for (let before = ""; before !== undefined; ) {
      const page = await owner.json(`/chat?order=updated&before=${before}`);
      entries.push(...page.conversations);
      before = page.before;
    }
    return entries;
  }

  test.each([[1_000, 1], [sized(1_000, 10_000), 0], ...sized([], [[10_000, 1]])])(
    "reads each of the release's %i rows a few times (times differ: %i)",
    async (count, step) => {
      const owner = newOwner();
      const rows = await owner.index("fill", count, step);
      expect(await pageThrough(owner)).toEqual(rows.reverse().sort((a, b) => b.updated - a.updated));
      const first = await owner.index("used");
      await pageThrough(owner);
      const second = await owner.index("used");
      console.log(count, step, first, second);
      expect(first.read).toBeLessThan(4 * count);
      expect(second.read).toBeLessThan(1.5 * count);
      expect(second.written).toBe(0);
    },
  );

  test("makes an update dearer only for an owner of many who has used it", async () => {
    const written = [];
    for (const [count, order] of [
      [150, "updated"],
      [1_000, "created"],
      [1_000, "updated"],
    ]) {
      const owner = newOwner();
      await owner.index("fill", count, 1);
      await owner.json(`/chat?order=${order}`);
      await owner.index("used");
      await owner.index("update", "c1", { updated: Date.now() });
      written.push((await owner.index("used")).written);
      expect((await owner.json("/chat?order=updated&limit=1")).conversations).toMatchObject([{ id: "c1" }]);
    }
    expect(written).toEqual([1, 1, 2]);
  });
});

describe("an owner's export", () => {
  let owner: ReturnType<typeof newOwner>;
  let whole: string[];

  /** The lines that arrived, and whether the response came to its end. */
  async function download(query: string, headers = {}) {
    const [response] = await once(
      get(`${worker.url}/export${query}`, { headers: { ...owner.headers, ...headers } }),
      "response",
    );
    let text = "";
    response.setEncoding("utf8").on("data", (piece) => (text += piece));
    await new Promise((resolve) => response.on("error", () => {}).on("close", resolve));
    return { lines: text.split("\n").filter(Boolean), isWhole: response.complete };
  }

  beforeAll(async () => {
    owner = newOwner();
    for (const id of ["a", "b", "hidden", "c", "d"]) await owner.chat(id).ask(id === "c" ? "ask 4" : `About ${id}`);
    whole = (await download("")).lines;
    expect(whole.filter((line) => JSON.parse(line).conversation)).toHaveLength(4 + 8);
  });

  test("that runs out of subrequests says so, and can be continued, also among sub-agents", async () => {
    const kept: string[] = [];
    const cursors: string[] = [];
    for (let from = ""; cursors.length < 20; cursors.push(from)) {
      const { lines, isWhole } = await download(`?from=${from}`, { "Test-Subrequests": "7" });
      expect(lines.at(-1).startsWith("ERROR")).toBe(!isWhole);
      const last = isWhole ? lines.length : lines.findLastIndex((line) => /^{"conversation":.*"cursor"/.test(line));
      kept.push(...lines.slice(0, last));
      if (isWhole) break;
      from = JSON.parse(lines[last]).cursor;
    }
    expect(kept).toEqual(whole);
    expect(cursors.filter((cursor) => cursor.includes(".")).length).toBeGreaterThan(1);
  });

  test.each([1, 2, 9, 1_000])("comes in pages of %i, whose last line says whether there is more", async (limit) => {
    const kept: string[] = [];
    let pages = 0;
    for (let end = { more: true, cursor: "" }; end.more; pages++) {
      const { lines, isWhole } = await download(`?limit=${limit}&from=${end.cursor}`);
      end = JSON.parse(lines.pop());
      expect([isWhole, typeof end.more]).toEqual([true, "boolean"]);
      kept.push(...lines);
    }
    expect([kept, pages]).toEqual([whole, Math.ceil(9 / limit)]);
  });

  test("goes on past a conversation that has been erased since, and refuses a cursor that is none", async () => {
    const other = newOwner();
    for (const id of ["a", "b", "c"]) await other.chat(id).ask("Hi");
    const { cursor } = JSON.parse((await download("?limit=1", other.headers)).lines.at(-1));
    await other.chat("b").json("DELETE");
    const { lines } = await download(`?from=${cursor}`, other.headers);
    expect(lines.flatMap((line) => JSON.parse(line).conversation?.id ?? [])).toEqual(["a"]);
    expect(await other.json("/export?from=x")).toMatchObject({ error: { message: expect.stringContaining("from") } });
  });
});
