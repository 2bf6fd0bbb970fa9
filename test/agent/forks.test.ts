import { describe, expect, test } from "vitest";
import { converse } from "./support.ts";

describe("a fork's generated id", () => {
  const named = async (conversationId: string) => {
    const { chat } = converse(() => "ok", { conversation: { conversationId } });
    await chat.userMessage("Hi");
    return chat;
  };

  test("starts with its source's, and stays within maxIdChars however often a fork is forked", async () => {
    let chat = await named("hr-review");
    const ids = [];
    for (let n = 0; n < 15; n++) {
      chat = chat.conversation((await chat.fork()).id);
      ids.push(chat.id);
    }
    expect(ids[1].startsWith(ids[0])).toBe(true);
    expect(ids.filter((id) => id.startsWith("hr-review") && id.length <= 128)).toEqual([...new Set(ids)]);
    expect(new Set(ids).size).toBe(15);
  });

  test("is refused where it cannot hold the source's, and a given one works", async () => {
    const chat = await named("x".repeat(128));
    await expect(chat.fork()).rejects.toMatchObject({ status: 400, message: expect.stringContaining("maxIdChars") });
    expect(await chat.fork({ id: "copy" })).toEqual({ id: "copy" });
  });
});

test("an upload that no message has used cannot be used in a fork, and still can in the source", async () => {
  const [ann, bob] = ["ann", "bob"].map((id) => ({ id, owner: "team" }));
  const { chat } = converse(() => "ok", { conversation: { user: ann } });
  const file = await chat.upload({ mediaType: "text/plain", name: "dismissal.txt", data: "private" });
  await chat.userMessage("Hi");
  const fork = chat.conversation((await chat.as(bob).fork({ id: "copy" })).id);
  const attachments = [{ mediaType: "text/plain", url: file.url.replace("/test/", "/copy/") }];
  for (const user of [bob, ann])
    await expect(fork.as(user).send({ content: "Read", attachments })).rejects.toMatchObject({ status: 404 });
  await fork.advanceTime();
  await expect(fork.as(bob).send({ content: "Read", attachments })).rejects.toMatchObject({ status: 404 });
  expect(JSON.stringify(await fork.readEvents())).not.toContain("dismissal");
  expect(await (await chat.readFile(file)).text()).toBe("private");
});

test("a cursor of an erased fork is not valid in a new fork of the same source", async () => {
  const { chat } = converse(() => "ok");
  await chat.userMessage("one");
  const fork = chat.conversation((await chat.fork({ id: "copy" })).id);
  const { cursor } = await fork.state();
  await fork.erase();
  await chat.userMessage("two");
  await chat.fork({ id: "copy" });
  await expect(fork.readEvents({ after: cursor })).rejects.toMatchObject({ status: 410 });
  await expect(fork.readEvents({ after: (await chat.state()).cursor })).rejects.toMatchObject({ status: 410 });
});
