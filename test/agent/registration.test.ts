import { Agent } from "turnlog";
import { scriptedModel } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";

test("a person's reply in a listed conversation does not need the index", async () => {
  const register = vi.fn().mockResolvedValueOnce(undefined).mockRejectedValue(new Error("Down"));
  const loadAgent = (woken) => attach(new Agent({ model: scriptedModel([]) }), woken);
  const { conversation } = new InMemory({ owner: "owner", conversationId: "c", loadAgent, register });
  const chat = new Verbs(localLink(() => conversation));
  await chat.append([{ role: "user", content: "Hello." }]);
  await chat.append([{ role: "assistant", content: "Hi." }]);
  expect(register.mock.calls).toEqual([["Hello."]]);
});
