// A file's name and `forModel` in the frontends' protocols.
import { HttpAgent } from "@ag-ui/client";
import { expect, test } from "vitest";
import { chatsOf } from "./chat.ts";
import { headers, say, useServer } from "./support.ts";

const server = useServer();
const { open, history, settles } = chatsOf(server);
const ROWS = btoa("region,total\nNorth,4711\n");
const ZIP = btoa("PK\x03\x04\0\0\0\0");

function expectOnlyTheName() {
  const sent = JSON.stringify(server.read());
  expect([sent.includes("orders.csv"), sent.includes("4711")]).toEqual([true, false]);
}

test("useChat keeps a file from the model with providerMetadata, which the history gives back", async () => {
  const chat = open();
  server.script(say("Kept."));
  const providerMetadata = { turnlog: { forModel: false } };
  const url = `data:text/csv;base64,${ROWS}`;
  await chat.sendMessage({
    text: "Keep this",
    files: [{ type: "file", mediaType: "text/csv", filename: "orders.csv", url, providerMetadata }],
  });
  await settles(chat, "Kept.");
  expectOnlyTheName();
});

test("useChat is told of a file that the model could not read, also after a reload", async () => {
  const chat = open();
  server.script(say("Sorry."));
  const url = `data:application/zip;base64,${ZIP}`;
  await chat.sendMessage({
    text: "Read this",
    files: [{ type: "file", mediaType: "application/zip", filename: "old.zip", url }],
  });
  const data = { id: chat.messages[0].id, name: "old.zip", cause: "file_unreadable", reason: expect.any(String) };
  for (const messages of [chat.messages, (await history(chat.id)).messages])
    expect(messages[1].parts.filter(({ type }) => type === "data-removed")).toMatchObject([{ data }]);
});

test("a forModel that is not a boolean is refused", async () => {
  const providerMetadata = { turnlog: { forModel: "false" } };
  const parts = [{ type: "file", mediaType: "text/csv", url: `data:text/csv;base64,${ROWS}`, providerMetadata }];
  const response = await server.post("/ai-sdk", { id: "typed", messages: [{ id: "m", role: "user", parts }] });
  expect([response.status, await response.text()]).toEqual([400, expect.stringContaining("forModel")]);
});

test("AG-UI's metadata carries a file's name and forModel both ways, and Removed gives the reason", async () => {
  const options = { url: server.url("/ag-ui"), headers, threadId: crypto.randomUUID() };
  const agent = new HttpAgent(options);
  const part = (mimeType: string, value: string, metadata: object) => ({
    type: "document",
    source: { type: "data", mimeType, value },
    metadata,
  });
  const content = [
    part("text/csv", ROWS, { filename: "orders.csv", forModel: false }),
    part("application/zip", ZIP, { filename: "old.zip" }),
  ];
  agent.addMessage({ id: "m", role: "user", content });
  server.script(say("Kept."));
  const removed = [];
  await agent.runAgent(
    {},
    { onCustomEvent: ({ event }) => void (event.name === "Removed" && removed.push(event.value)) },
  );
  expectOnlyTheName();
  expect(removed).toMatchObject([{ id: "m", name: "old.zip", cause: "file_unreadable", reason: expect.any(String) }]);

  const reloaded = new HttpAgent(options);
  await reloaded.runAgent();
  expect(reloaded.messages[0].content).toEqual(content);
});
