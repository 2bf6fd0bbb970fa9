// A long history, on a workerd that dies past a heap of 128 MB.
import { afterAll, beforeAll, expect, test } from "vitest";
import { Workerd } from "../../../bench/workerd.ts";
import { chatAt } from "../../support/http.ts";
import { bundle } from "../../support/workerd.ts";

const workerd = new Workerd();
beforeAll(async () => {
  await workerd.start({ code: await bundle("test/worker/object/long-worker.ts"), hasObject: true, heapMb: 128 });
});
afterAll(workerd.stop);

test("10,000 messages are imported, forked, exported and gone on from", async () => {
  const messages = Array.from({ length: 10_000 }, (_, n) => ({
    role: n % 2 ? "assistant" : "user",
    content: `${n}: ${"some words ".repeat(60)}`,
  }));
  const source = chatAt(workerd.url);
  expect((await source.json("POST", "/messages", { messages })).ids).toHaveLength(messages.length);
  const fork = chatAt(workerd.url, {}, (await source.json("POST", "/fork", {})).id);

  const lines = (await (await fork.request("GET", "/export")).text()).trimEnd().split("\n");
  const exported = lines.flatMap((line) => JSON.parse(line).desc.content ?? []);
  expect(exported).toEqual(messages.map(({ content }) => content));
  expect(await fork.ask("Hello")).toMatchObject({ content: "Noted." });
}, 120_000);
