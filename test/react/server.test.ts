import { useChat } from "@ai-sdk/react";
import { build } from "esbuild";
import { createElement } from "react";
import { renderToString } from "react-dom/server";
import { turnlogTransport, useConversation, useTurnlogChat } from "turnlog/react";
import { expect, test, vi } from "vitest";
import { withNewest } from "../../src/react/ui-messages.ts";

test("on the server both hooks render as not loaded, and ask for nothing", () => {
  const fetch = vi.fn();
  const transport = turnlogTransport({ fetch });
  function Page() {
    const chats = [useConversation("a", { fetch }), useTurnlogChat(useChat({ id: "a", transport }), transport)];
    return chats.map(({ loaded, status }) => `${loaded} ${status}`).join();
  }
  expect(renderToString(createElement(Page))).toBe("false idle,false ready");
  expect(fetch).not.toHaveBeenCalled();
});

test("the hooks load nothing of the AI SDK", async () => {
  const { metafile } = await build({ entryPoints: ["src/react/index.ts"], bundle: true, metafile: true, write: false });
  const packages = Object.keys(metafile.inputs).flatMap((path) => /node_modules\/([^/]+)/.exec(path)?.[1] ?? []);
  expect(new Set(packages)).toEqual(new Set(["eventsource-parser", "react"]));
});

test("an answer that is not sent yet outlives a new history, unless the server has its own", () => {
  const reply = (...states) => ({
    id: "reply",
    role: "assistant",
    parts: states.map((state, at) => ({ type: "tool-refund", toolCallId: `${at}`, state })),
  });
  const shown = [reply("approval-responded", "approval-responded")];
  expect(withNewest(shown, 0, [reply("approval-requested", "output-denied")])).toEqual([
    reply("approval-responded", "output-denied"),
  ]);
});
