import assert from "node:assert/strict";
import { eventsAfter } from "../../src/kernel/log/read.ts";
import { replay } from "../../src/testing/index.ts";
import { childAgent, Lasting, Outside, simulatedAgent } from "./agent.ts";
import type { World } from "./world.ts";

const plain = (value: unknown) => JSON.parse(JSON.stringify(value));

/** Each log of a history replays as it is, a changed prompt is found, and the log says what the model really got. */
export async function checkReplay(world: World): Promise<void> {
  const { script } = world;
  const [outside, lasting] = [new Outside(), new Lasting()];
  const events = [...eventsAfter(world.era.journal, 0)];
  if (events.length === 0) return;
  const again = (changes) =>
    replay(events, () => simulatedAgent(script, outside, lasting, changes), { owner: "owner" });
  assert.deepEqual(
    (await again({})).divergences.map(({ message }) => message),
    [],
    "a history replays",
  );
  for (const { journal } of world.children.values()) {
    const own = [...eventsAfter(journal, 0)];
    if (own.length === 0) continue;
    const { divergences } = await replay(own, () => childAgent(script, lasting, own[0]?.desc.agent), {
      owner: "owner",
    });
    assert.deepEqual(
      divergences.map(({ message }) => message),
      [],
      "a child's history replays",
    );
  }
  assert.deepEqual(
    [outside.requests, outside.effects, outside.turnEnds, lasting],
    [[], [], [], new Lasting()],
    "a replay reaches nobody",
  );

  const replies = events.filter(({ desc }) => desc.type === "AssistantMessage" && desc.finishReason !== "cancelled");
  const found = (await again({ instructions: "Be long." })).divergences.filter(({ kind }) => kind === "instructions");
  for (const { turn } of replies)
    assert.ok(
      found.some((one) => one.turn === turn),
      "a changed prompt is found",
    );

  for (const { seq, desc } of replies) {
    const sent = world.era.outside.requests[/^reply (\d+)/.exec(desc.content)?.[1]];
    const { messages, tools } = await world.chat.readRequest(seq);
    if (sent)
      assert.deepEqual(
        { messages, tools },
        plain({ messages: sent.messages, tools: sent.tools }),
        "the log has the request",
      );
  }
}
