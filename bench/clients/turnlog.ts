import assert from "node:assert/strict";
import { apiToken } from "../workerd.ts";
import { type Client, postForFrames } from "./client.ts";

interface Frame {
  desc: { type: string; content?: string; reason?: string };
}

export const headers = { authorization: `Bearer ${apiToken}`, "x-user-id": "bench" };

export function turnlogClient(origin: string, id: string): Client {
  const url = `${origin}/chat/${id}`;
  return {
    async send(content, onText) {
      let last: Frame["desc"] | undefined;
      await postForFrames<Frame>(url, { id: crypto.randomUUID(), content }, { headers }, ({ desc }) => {
        if (desc.type === "AssistantMessageDelta") onText(desc.content ?? "");
        last = desc;
      });
      assert.equal(last?.reason, "completed", `The turn ended with ${JSON.stringify(last)}`);
    },
    async cancel() {
      const response = await fetch(`${url}/cancel`, { method: "POST", headers });
      assert.equal(response.status, 200, await response.text());
    },
    async stored() {
      const { messages } = await (await fetch(url, { headers })).json<{ messages: { content: string }[] }>();
      return messages.at(-1)?.content;
    },
  };
}
