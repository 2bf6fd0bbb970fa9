import { Agent, tool } from "turnlog";
import { scriptedModel, testConversation } from "turnlog/testing";
import { expect, test } from "vitest";

test("a follower gets a commit that is too large to keep in memory, whole and in order", async () => {
  const result = Array(200_000).fill("a row");
  const tools = [tool({ name: "large", description: "", handler: () => result })];
  const chat = testConversation(
    () => new Agent({ model: scriptedModel([{ toolCalls: [{ name: "large" }] }, "Done"]), tools }),
  );
  const { turn } = await chat.send("Hi");
  const stored = (await Array.fromAsync(chat.follow({ turn, private: true }))).filter(({ seq }) => seq !== undefined);
  expect(stored.map(({ seq }) => seq)).toEqual(chat.log().flatMap((event) => (event.turn === turn ? event.seq : [])));
  expect(stored.find(({ desc }) => desc.type === "PostToolCall").desc.result).toHaveLength(result.length);
});
