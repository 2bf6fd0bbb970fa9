import { expect, test } from "vitest";
import { echo, until, useWorker } from "./setup.ts";

const app = useWorker();

test("the view, the state and the list have one title, also in a fork, which names its source", async () => {
  const client = app.client();
  const chat = await app.open();
  await echo(chat, `first\n ${"word ".repeat(40)}`, "second");
  const { title } = await client.get(chat.id);
  expect(title).toMatch(/^echo first word .{60,}/);
  expect(chat.getSnapshot().title).toBe(title);
  await app.expectSameAsLoaded(chat);

  const { id } = await chat.fork();
  expect((await app.open({}, id)).getSnapshot()).toMatchObject({ title, forkedFrom: chat.id });
  expect(await client.get(id)).toMatchObject({ title });
});

test("a send whose every response is lost succeeds, once the stream has shown the message", async () => {
  const chat = await app.open({
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (init.method !== "POST") return response;
      await until(chat).toMatchObject({ texts: ["echo once", "once"] });
      throw new TypeError("The connection was reset.");
    },
  });
  expect(await chat.send({ id: "lost", content: "echo once" })).toEqual({ turn: "lost" });
});

test("`user` says who the credentials belong to", async () => {
  expect(await app.client({ headers: { "X-User-Id": "ann" } }).user()).toEqual({ id: "ann", admin: false });
});
