import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as z from "zod";
import { RecentItems } from "../../src/search/recent.ts";
import * as terms from "../../src/search/terms.ts";
import { add } from "../agent/support.ts";
import { deferred, finding, many, search, searching, weather } from "./support.ts";

describe("find_tools", () => {
  const tools = [
    weather,
    deferred("createIssue", "Opens a ticket in a GitHub repository"),
    deferred("list_issues", "Lists the tickets of a repository"),
    deferred("train", "查询火车票余票信息"),
    deferred("stock", "获取股票的实时价格"),
    deferred("menu", "Café と東京のレストランを検索します"),
    deferred("convert", "Converts a file", {
      schema: z.object({ to: z.enum(["webp"]).describe("The picture's format") }),
    }),
  ];

  test.each([
    ["create an issue", "createIssue"],
    ["listing issues", "list_issues"],
    ["github", "createIssue"],
    ["FORECASTS", "get_weather"],
    ["ｗｅａｔｈｅｒ", "get_weather"],
    ["cafe", "menu"],
    ["picture", "convert"],
    ["webp", "convert"],
    ["帮我查一下火车票", "train"],
    ["股票价格", "stock"],
    ["レストラン", "menu"],
    ["make a bug", "createIssue"],
    ["git hub", "createIssue"],
    ["railway", "train"],
    ["天气怎么样", "get_weather"],
  ])("gives the best match for %j first", async (query, name) => {
    expect((await search(tools, [query]))[0][0]).toBe(name);
  });

  test("adds a tool that the best match names, with or without the server's prefix", async () => {
    const docs = deferred("wiki_read_docs", "Gives a manual. Call resolve_id and sign_in first.");
    const [found] = await search([deferred("wiki_resolve_id"), deferred("sign_in"), docs, weather], ["manual"]);
    expect(found).toEqual(["wiki_read_docs", "wiki_resolve_id", "sign_in"]);
  });

  test("gives nothing for a query that is empty, has no word or matches nothing", async () => {
    expect(await search(tools, ["", " ?! ", "zzzz", "the", "x".repeat(100_000)])).toEqual(Array(5).fill([]));
    expect(await search([], ["weather"])).toEqual([[]]);
  });

  test("always gives a tool for its exact name, however many others match better", async () => {
    const names = ["search", "the", "a", "_", "7", "Get-It", "constructor", "__proto__"];
    const rivals = Array.from({ length: 20 }, (_, at) => deferred(`search_search_${at}`, names.join(" ")));
    const found = await search(
      [...rivals, ...names.map((name) => deferred(name, "Other words")), add],
      [...names, "add"],
    );
    expect(found.map(([first]) => first)).toEqual([...names, "add"]);
  });

  test("gives every tool of a list of names, and a name within a sentence first", async () => {
    const names = many(7).map(({ name }) => name);
    const found = await search(many(50), [names.join(", "), "how does `server3_action_43` do thing number 7?"]);
    expect(found[0]).toEqual(names);
    expect(found[1][0]).toBe("server3_action_43");
  });

  test("gives at most maxResults, and only as many as the model can read whole", async () => {
    expect((await search(many(50), ["thing"]))[0]).toHaveLength(5);
    expect((await search(many(50), ["thing"], { search: { maxResults: 2 } }))[0]).toHaveLength(2);
    const { chat, results } = searching([finding("thing"), "Done."], {
      tools: many(50),
      limits: { maxRenderedChars: 300 },
    });
    await chat.userMessage("Go");
    expect(JSON.parse(results()[0].rendered).tools).toHaveLength(2);
  });
});

describe("the index", () => {
  test("is built at the first search, and shared by turns and conversations whose tools are new objects", async () => {
    const read = vi.spyOn(terms, "termsOf");
    onTestFinished(() => read.mockRestore());
    // Each build reads this description's second sentence once.
    const builds = () => read.mock.calls.filter(([text]) => text.includes("Counts")).length;
    let description = "A tool. Counts builds";
    const tools = () => [...many(100), deferred("counter", description)];
    const { chat } = searching(["Hello.", finding("thing"), "A.", finding("number"), "B."], { tools });
    await chat.userMessage("Hi");
    expect(builds()).toBe(0);
    await chat.userMessage("One");
    chat.restart();
    await chat.userMessage("Two");
    await search(tools, ["builds"]);
    expect(builds()).toBe(1);
    description = "A tool. Counts zebras";
    expect(await search(tools, ["zebra"])).toEqual([["counter"]]);
    expect(builds()).toBe(2);
  });

  test("is kept in a cache that drops what was used longest ago, beyond its weight", () => {
    const cache = new RecentItems<number>(10, (item) => item);
    const made = [];
    for (const item of [3, 4, 3, 5, 3, 4, 20, 20, 4])
      cache.findOrAdd(
        (known) => known === item,
        () => made.push(item) && item,
      );
    expect(made).toEqual([3, 4, 5, 4, 20, 4]);
  });
});
