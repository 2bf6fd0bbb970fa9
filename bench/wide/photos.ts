// The wide paths that carry photos. The provider checks that each one reaches it whole.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport } from "ai";
import { isStopping } from "../../src/client/index.ts";
import type { App } from "../app.ts";
import { headers } from "../clients/turnlog.ts";
import { deltasOf, PHOTO_BYTES, type Script } from "../script.ts";
import { convertedPhotoPaths } from "./files.ts";
import type { Path } from "./paths.ts";
import { erase, evict, follow, heldKb, newId, request, textOf, turnWith, upload, wake } from "./requests.ts";

const mediaType = "image/jpeg";
const reply = { deltas: 20, contextWindow: 1_000_000 };
const times = <Item>(length: number, make: () => Item): Item[] => Array.from({ length }, make);

/** A JPEG's signature, and noise. */
function photo(): Buffer<ArrayBuffer> {
  return Buffer.concat([Buffer.from([0xff, 0xd8, 0xff, 0xe0]), randomBytes(PHOTO_BYTES - 4)]);
}

function inline(): { mediaType: string; url: string } {
  return { mediaType, url: `data:${mediaType};base64,${photo().toString("base64")}` };
}

function send(app: App, id: string, attachments: object[]): ReturnType<typeof turnWith> {
  return turnWith(app, id, { ...reply, photos: attachments.length }, { attachments });
}

/** A new conversation of `turns` turns, of which the first `photos` have a photo each. */
async function withPhotos(app: App, photos: number, turns = photos): Promise<string> {
  const id = newId();
  for (let turn = 0; turn < turns; turn++) await send(app, id, turn < photos ? [inline()] : []);
  return id;
}

/** Loads a conversation of one photo as a page does: its messages, and then the photo. */
async function open(app: App, id: string): Promise<void> {
  const { messages } = await (await request(app, id)).json<{ messages: [{ attachments: [{ url: string }] }] }>();
  const response = await fetch(new URL(messages[0].attachments[0].url, app.workerd.url), { headers });
  assert.equal((await response.bytes()).length, PHOTO_BYTES, `A download gave ${response.status}`);
}

/** The class inside `useChat`, with its own transport, which posts every earlier photo again with each message. */
async function useChat(app: App, photos: number): Promise<void> {
  const transport = new DefaultChatTransport({ api: `${app.workerd.url}/ai-sdk`, headers });
  const chat = new Chat({ id: newId(), transport });
  for (let sent = 0; sent < photos; sent++) {
    const script: Script = { ...reply, photos: 1, tag: `tag${sent}`, earlierTurns: sent };
    await chat.sendMessage({ text: JSON.stringify(script), files: [{ type: "file", ...inline() }] });
    assert.ifError(chat.error);
    assert.equal(chat.lastMessage?.parts.find((part) => part.type === "text")?.text, deltasOf(script).join(""));
  }
}

/** A load that has to complete. The process's peak matters too, since buffers are outside the heap's limit. */
function load(id: string, title: string, sizes: Path["sizes"], prepare: Path["prepare"]): Path {
  return { id, title, sizes, once: true, prepare };
}

export const photoPaths: Path[] = [
  {
    id: "photo-wake",
    title: "a wake after ten turns: photos",
    sizes: [0, 10],
    async prepare(app, size) {
      const id = await withPhotos(app, size, 10);
      await evict(app, id);
      return () => wake(app, id);
    },
    rounds: 3,
    async figures(app, size) {
      const { idle, woken } = await heldKb(app, await withPhotos(app, size, 10));
      return {
        "live heap of an idle conversation of ten turns, KB: photos": idle,
        "the same after a wake, KB: photos": woken,
      };
    },
  },
  {
    id: "photo-text",
    title: "a text turn after three others: photos",
    sizes: [0, 3],
    async prepare(app, size) {
      const id = await withPhotos(app, size, 3);
      return () => turnWith(app, id, { ...reply, photos: size });
    },
  },
  ...convertedPhotoPaths,
  load("photo-inline", "five messages with a photo as a `data:` URL: users at once", [2, 20], async (app, size) => {
    return () => Promise.all(times(size, () => withPhotos(app, 5)));
  }),
  load("photo-uploads", "five uploads at once, and a message: users at once", [2, 20], async (app, size) => {
    const user = async (id: string): Promise<unknown> =>
      send(app, id, await Promise.all(times(5, () => upload(app, id, "photo.jpg", photo()))));
    return () => Promise.all(times(size, () => user(newId())));
  }),
  load("photo-followers", "a message with a photo: followers", [10, 100], async (app, size) => {
    const id = newId();
    const readers = await Promise.all(times(size, () => follow(app, id)));
    return async () => {
      const [sent, ...followed] = await Promise.all([
        send(app, id, [inline()]),
        ...readers.map((read) => read(isStopping)),
      ]);
      for (const events of followed) assert.equal(textOf(events), textOf(sent));
    };
  }),
  load("photo-open", "opened at once, then erased: conversations with a photo", [10, 100], async (app, size) => {
    const ids: string[] = [];
    while (ids.length < size) ids.push(await withPhotos(app, 1));
    for (const id of ids) await evict(app, id);
    return async () => {
      await Promise.all(ids.map((id) => open(app, id)));
      await Promise.all(ids.map((id) => erase(app, id)));
    };
  }),
  load("photo-use-chat", "stock `useChat`: messages with a photo", [1, 10], async (app, size) => {
    return () => useChat(app, size);
  }),
];
